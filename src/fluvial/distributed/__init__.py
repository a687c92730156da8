"""PyTorch's collectives on local tensors. The package's other files, which are internal, make global tensors."""

import typing

from fluvial.core.namespaces import publish as _publish

if typing.TYPE_CHECKING:
    from fluvial.distributed.explicit.groups import *
    from fluvial.distributed.explicit.messages import *
    from fluvial.distributed.explicit.objects import *
    from fluvial.distributed.explicit.tensors import *

_NAMES = {
    "groups": """GroupMember ProcessGroup destroy_process_group get_backend get_global_rank get_group_rank
        get_process_group_ranks get_rank get_world_size group init_process_group is_available is_initialized
        new_group""",
    "messages": "P2POp batch_isend_irecv irecv isend recv send",
    "objects": """all_gather_object broadcast_object_list gather_object recv_object_list scatter_object_list
        send_object_list""",
    "tensors": """ReduceOp Work all_gather all_gather_into_tensor all_gather_single all_reduce all_to_all
        all_to_all_single barrier broadcast gather reduce reduce_scatter reduce_scatter_single reduce_scatter_tensor
        scatter""",
}
_publish(globals(), **{name: f"{__name__}.explicit.{file}" for file in _NAMES for name in _NAMES[file].split()})
