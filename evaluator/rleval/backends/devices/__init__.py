"""The devices that a policy can run on, behind one table."""

#: By the name that --device takes: the `Device` class. A module is imported only when used.
DEVICES = {
    "cpu": "rleval.backends.devices.cpu:Cpu",
    "cuda": "rleval.backends.devices.cuda.device:Cuda",
    "webgpu": "rleval.backends.devices.webgpu.device:WebGpu",
}
#: Of these, a machine can have several: `cuda:1` is the second.
GPUS = [name for name in DEVICES if name != "cpu"]
