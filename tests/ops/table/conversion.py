import fluvial as flow
from tests.ops.rows import Op, call, each, exactly, positive, x

CASTS = "bool byte char short int long half bfloat16 float double cfloat cdouble cpu"
FORMATS = [call(x(2, 3, 4, 5), memory_format=flow.channels_last)]
FORMATS += [call(x(2, 3, 4, 5).laid("channels_last"), memory_format=flow.contiguous_format)]
NOT_AN_IMAGE = call(x(2, 3), memory_format=flow.channels_last)

OPS = [
    *each("clone Tensor.contiguous", call(x(2, 3)), call(x()), call(x(0, 2)), call(x(2, 3).laid("expanded")), *FORMATS,
          bad=[NOT_AN_IMAGE, call(x(2), memory_format="channels_last")]),
    Op("detach", call(x(2, 3)), call(x())),
    Op("Tensor.to", call(x(2, 3), flow.float64), call(x(2, 3), "cpu", flow.int32), call(x(3), x(2).to("float16")),
       call(x(3), "cpu"), call(x(3), int), call(x(3), flow.float32, False, True),
       call(x(3), device="cpu", copy=True), *FORMATS,
       bad=[NOT_AN_IMAGE, call(x(2), [1]), call(x(2), flow.int8, flow.int16)]),
    *each(" ".join(f"Tensor.{name}" for name in CASTS.split()), call(positive(2, 3)), call(positive()), FORMATS[0]),
    Op("Tensor.type", call(x(3), flow.float64), call(x(3), dtype=flow.float32)),
    Op("Tensor.type_as", call(x(3), x(2).to("float64").constant), bad=[call(x(2), flow.float64)]),
    Op("Tensor.copy_", call(x(2, 3).constant, x(3)), call(x(2).constant, x().to("float64")), call(x(2).constant, 2),
       bad=[call(x(2), x(3)), call(x(3), x(2, 3)), call(x(2, 3).laid("expanded"), x(2, 3))]),
    Op("Tensor.fill_", call(x(2, 3).constant, 2), call(x(2).constant, x()), bad=[call(x(2), x(2)), call(x(2), 1e300)]),
    Op("zero_", call(x(2, 3).constant), call(x(0).constant)),
    Op("Tensor.item", call(x()), call(x(1, 1)), bad=[call(x(2)), call(x(0))], reads_values=True),
    Op("Tensor.tolist", call(x(2, 3)), call(x()), call(x(2, 0)), reads_values=True),
    *each("Tensor.__bool__ Tensor.__int__ Tensor.__float__ Tensor.__complex__", call(x(1)), call(exactly(0)),
          bad=[call(x(2))], reads_values=True, unlike=["complex64"]),
    *each("numel is_floating_point is_complex is_tensor Tensor.is_contiguous Tensor.dim Tensor.ndimension"
          " Tensor.nelement Tensor.element_size Tensor.storage_offset Tensor.shape Tensor.ndim Tensor.itemsize"
          " Tensor.nbytes is_signed get_device is_storage Tensor.is_shared Tensor.is_sparse Tensor.dim_order"
          " Tensor.is_inference",
          call(x(2, 3)), call(x()), call(x(2, 0)), reads_values=True),
    Op("is_nonzero", call(x(1)), call(exactly(0)), bad=[call(x(2)), call(x(0))], reads_values=True),
    Op("Tensor.apply_", call(x(2, 3).constant, abs), reads_values=True),
    *each("is_same_size Tensor.is_set_to", call(x(2), x(2)), call(x(2), x(1, 2)), reads_values=True),
    Op("Tensor.to_dense", call(x(2))),
    *each("Tensor.size Tensor.stride", call(x(2, 3)), call(x(2, 3), -1), bad=[call(x(2), 1), call(x(), 0)],
          reads_values=True),
    Op("Tensor.__contains__", call(exactly([[1, 0], [0, 0]]), 1), call(exactly([0]), exactly(1)), reads_values=True),
]  # fmt: skip

NOT_OPS = """
    can_cast compile from_numpy get_default_dtype get_num_threads get_rng_state initial_seed is_anomaly_enabled
    is_grad_enabled is_inference_mode_enabled load manual_seed promote_types result_type save seed set_default_dtype
    set_num_threads set_printoptions set_rng_state to_global vmap Tensor.backward Tensor.cuda Tensor.data_ptr
    Tensor.numpy Tensor.register_hook Tensor.register_post_accumulate_grad_hook Tensor.requires_grad_
    Tensor.retain_grad Tensor.to_global Tensor.to_local Tensor.untyped_storage Tensor.global_to_global
    Tensor.local_to_global
    are_deterministic_algorithms_enabled asarray from_dlpack from_file frombuffer get_autocast_dtype get_default_device
    get_float32_matmul_precision is_autocast_enabled is_deterministic_algorithms_warn_only_enabled set_default_device
    set_default_tensor_type set_float32_matmul_precision to_dlpack typename use_deterministic_algorithms
    Tensor.as_subclass Tensor.is_pinned Tensor.pin_memory Tensor.record_stream
    Tensor.set_ Tensor.share_memory_ Tensor.storage
"""
