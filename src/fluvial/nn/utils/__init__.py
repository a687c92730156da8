"""Tools for training modules."""

from fluvial.core.namespaces import publish as _publish
from fluvial.nn.utils.clipping import clip_grad_norm_, clip_grad_value_, clip_grads_with_norm_, get_total_norm
from fluvial.nn.utils.fusion import *
from fluvial.nn.utils.hooked_norms import remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm
from fluvial.nn.utils.parameters import parameters_to_vector, skip_init, vector_to_parameters

_publish(globals(), "fusion", "parametrizations", "parametrize", "rnn")
