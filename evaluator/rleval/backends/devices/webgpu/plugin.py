"""Loads the WebGPU plugin, finds its adapter, and refuses one that is no GPU."""

import os
import re
from functools import cache
from typing import Any

import onnxruntime as ort

from rleval.backends.devices import onnx_checks
from rleval.backends.devices.webgpu.adapters import Adapter, AdapterKind, as_adapters, identify
from rleval.backends.devices.webgpu.masks import with_firm_masks
from rleval.backends.devices.webgpu.vulkan import LOADER, vulkan_adapters
from rleval.backends.engine import Target
from rleval.messages.errors import NoGpu, RlevalError, Unsupported, summarize
from rleval.messages.text import counted
from rleval.system.offline import with_variable
from rleval.system.os_differences import BUILT_IN_SOFTWARE_ADAPTERS, WEBGPU_USES_VULKAN

PROVIDER = "WebGpuExecutionProvider"
#: The plugin's own variable.
ALLOW_SOFTWARE = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
#: Asked for an adapter with this index, the plugin refuses, and says how many it has.
BEYOND_ALL = 1000
#: The plugin's one adapter for this process, once it is chosen, by its index.
_chosen: dict[int, Adapter] = {}


def _refusal(target: Target, why: str, fix: str) -> NoGpu:
    return NoGpu(onnx_checks.cannot_use(target, why), fix)


def require_webgpu(target: Target) -> None:
    onnx_checks.require_placement_info(target)
    try:
        adapter = adapter_for(target)
        onnx_checks.try_operator("MatMul", target)
    except RlevalError:
        raise
    except Exception as error:
        why = f"the WebGPU plugin did not start ({summarize(error, 200)})"
        fix = "Use --device cpu, or upgrade ONNX Runtime, the plugin and the GPU's driver."
        raise _refusal(target, why, fix) from error
    if target.precision == "fp16":
        try:
            onnx_checks.try_operator("MatMul", target, "float16")
        except Exception as error:
            fix = "Run it in fp32. For a file that was saved in fp16, export it again in fp32."
            raise Unsupported(f"{adapter.name} has no fp16.", fix) from error


def adapter_for(target: Target) -> Adapter:
    index = target.gpu_index
    if not _chosen:
        _chosen[index] = _find_adapter(target)
    if index not in _chosen:
        why = f"this process uses webgpu:{min(_chosen)}, and the plugin allows it only one adapter"
        raise _refusal(target, why, "Use a process for each.")
    return _chosen[index]


def _find_adapter(target: Target) -> Adapter:
    try:
        _plugin_devices()
    except ModuleNotFoundError:
        fix = "Run `pip install onnxruntime-ep-webgpu`, or use --device cpu."
        raise _refusal(target, "the WebGPU plugin is not installed", fix) from None
    listed, usable = _listed_adapters(target), _usable_adapters(target)
    driver = "its Vulkan driver" if WEBGPU_USES_VULKAN else "its driver"
    without_gpu = f"Use --device cpu. If this machine has a GPU, install {driver}."
    if not usable:
        raise _refusal(target, "the WebGPU plugin finds no GPU", without_gpu)
    if target.gpu_index >= usable:
        names = (f"webgpu:{i} is {identify(i, listed, usable).name}" for i in range(usable))
        why = f"the WebGPU plugin finds {counted(usable, 'adapter')}"
        raise _refusal(target, why, f"Choose one: {', '.join(names)}.")
    adapter = identify(target.gpu_index, listed, usable)
    if adapter.is_software and os.environ.get(ALLOW_SOFTWARE) != "1":
        what = "is software on the CPU" if len(listed) == usable else "may be software on the CPU"
        fix = f"{without_gpu} To run on it anyhow, set {ALLOW_SOFTWARE}=1."
        raise _refusal(target, f"its adapter, {adapter.name}, {what}", fix)
    return adapter


@cache
def _plugin_devices() -> list[Any]:
    """The first serves for any adapter."""
    import onnxruntime_ep_webgpu as plugin

    # Without the variable, it offers nothing where the system lists no GPU, as in many containers.
    with with_variable(ALLOW_SOFTWARE, "1"):
        if not _offered():
            ort.set_default_logger_severity(3)  # errors only: it warns of the variable
            ort.register_execution_provider_library("rleval-webgpu", plugin.get_library_path())
    return _offered()


def device_memory() -> Any:
    return _plugin_devices()[0].memory_info(ort.OrtDeviceMemoryType.DEFAULT)


def _offered() -> list[Any]:
    return [each for each in ort.get_ep_devices() if each.ep_name == PROVIDER]


def _listed_adapters(target: Target) -> list[Adapter]:
    if WEBGPU_USES_VULKAN:
        try:
            return vulkan_adapters()
        except OSError:
            fix = "Install it (libvulkan1 on Debian and Ubuntu), or use --device cpu."
            raise _refusal(target, f"Vulkan's loader, {LOADER}, is missing", fix) from None
    hardware = [each.device for each in _plugin_devices()]
    gpus = as_adapters([each for each in hardware if each.type == ort.OrtHardwareDeviceType.GPU])
    return [*gpus, *(Adapter(name, AdapterKind.SOFTWARE) for name in BUILT_IN_SOFTWARE_ADAPTERS)]


def _usable_adapters(target: Target) -> int:
    try:
        onnx_checks.try_operator("MatMul", Target(target.backend, f"webgpu:{BEYOND_ALL}"))
    except Exception as error:
        if found := re.search(r"enumerated (\d+) adapter", str(error)):
            return int(found[1])
    why = "the WebGPU plugin does not say which adapters it has"
    fix = "Run `pip install onnxruntime-ep-webgpu==0.5.0`, in a Python that has not loaded it."
    raise _refusal(target, why, fix)


def webgpu_session(data: bytes, options: Any, target: Target, records: bool) -> Any:
    options.add_session_config_entry(onnx_checks.RECORD_PLACEMENT, "1")
    options.enable_mem_pattern = not records
    settings = {
        "adapterIndex": str(target.gpu_index),
        "powerPreference": "high-performance",
        "enableInt64": "1",  # else the choice of an action would go to the CPU and back
        "enableGraphCapture": str(int(records)),
    }
    options.add_provider_for_devices(_plugin_devices()[:1], settings)
    session = ort.InferenceSession(with_firm_masks(data), options, enable_fallback=False)
    onnx_checks.check_placement(session, PROVIDER, target)
    return session
