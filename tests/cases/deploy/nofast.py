import torch

torch.backends.mha.set_fastpath_enabled(False)
