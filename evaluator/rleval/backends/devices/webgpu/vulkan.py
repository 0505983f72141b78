"""Asks Linux's Vulkan loader for its devices."""

import ctypes
import struct

from rleval.backends.devices.webgpu.adapters import Adapter, AdapterKind

LOADER = "libvulkan.so.1"
#: From vulkan_core.h: the structure type of VkInstanceCreateInfo, and VkPhysicalDeviceType.
INSTANCE_CREATE_INFO = 1
KINDS = {1: AdapterKind.INTEGRATED, 2: AdapterKind.DISCRETE, 4: AdapterKind.SOFTWARE}
#: The start of VkPhysicalDeviceProperties: two versions and two ids, then the type and the name.
PROPERTIES = struct.Struct("16xI256s")
#: In VkPhysicalDeviceFeatures, the four for indexing arrays at run time. Dawn needs them, and
#: older releases of the software adapter that most desktops have lack them.
NEEDED_FEATURES = slice(33, 37)
#: More bytes than any of these structures has.
ROOM = 2048


def vulkan_adapters() -> list[Adapter]:
    """Raises OSError if the loader is not installed."""
    loader = ctypes.CDLL(LOADER)
    instance, count = ctypes.c_void_p(), ctypes.c_uint32()
    request = (ctypes.c_uint32 * ROOM)(INSTANCE_CREATE_INFO)
    if loader.vkCreateInstance(request, None, ctypes.byref(instance)):
        return []  # no driver
    try:
        loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), None)
        handles = (ctypes.c_void_p * count.value)()
        loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles)
        devices = [ctypes.c_void_p(handle) for handle in handles[: count.value] if handle]
        return [_described(loader, each) for each in devices if _has_features(loader, each)]
    finally:
        loader.vkDestroyInstance(instance, None)


def _has_features(loader: ctypes.CDLL, device: ctypes.c_void_p) -> bool:
    features = (ctypes.c_uint32 * ROOM)()
    loader.vkGetPhysicalDeviceFeatures(device, features)
    return all(features[NEEDED_FEATURES])


def _described(loader: ctypes.CDLL, device: ctypes.c_void_p) -> Adapter:
    properties = ctypes.create_string_buffer(ROOM)
    loader.vkGetPhysicalDeviceProperties(device, properties)
    kind, name = PROPERTIES.unpack_from(properties)
    text = name.partition(b"\0")[0].decode(errors="replace")
    return Adapter(text, KINDS.get(kind, AdapterKind.OTHER))
