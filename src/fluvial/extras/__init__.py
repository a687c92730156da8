"""What OneFlow has and PyTorch lacks. docs/from-oneflow.md maps each of OneFlow's names to its spelling here."""

from fluvial.core.namespaces import publish as _publish

_publish(globals(), "data", "image", "optim", "quantization", "summary")
