"""What libraries import from `torchvision` and `flowvision`, beyond `fluvial.vision`."""

from fluvial.mock.for_torchvision import decoding, functional, models
from fluvial.mock.registry import REDIRECTS, add, refuse, version_of

add("torchvision", __version__=version_of("torchvision"))
add("flowvision", __version__=version_of("flowvision"))
REDIRECTS |= {f"flowvision.{name}": f"torchvision.{name}" for name in ("datasets", "io", "models", "transforms")}
REDIRECTS["flowvision.layers"] = "torchvision.ops"

refuse("torchvision.datasets", "use `ImageFolder`, or a dataset of your own.", "CIFAR10 CIFAR100 ImageNet KMNIST")
refuse(
    "torchvision.models.feature_extraction",
    "there is no FX. Use `IntermediateLayerGetter`, or forward hooks.",
    "create_feature_extractor get_graph_node_names",
)
