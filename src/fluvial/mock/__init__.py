"""The aliases `torch`, `oneflow`, `torchvision` and `flowvision`. `fluvial.mock_torch` turns them on."""
