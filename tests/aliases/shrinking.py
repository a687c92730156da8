"""Makes the default config of a `transformers` model small, by the usual names of its settings."""

LAYERS = 4  # enough for the patterns in which kinds of layers alternate
_SIZES = {
    32: """hidden_size d_model n_embd embed_dim dim emb_dim embedding_size projection_dim word_embed_proj_dim hidden_dim
        encoder_hidden_size decoder_hidden_size output_hidden_size out_hidden_size cross_attention_hidden_size
        pooler_hidden_size attention_hidden_size lru_width input_embedding_size output_embedding_size mamba_d_ssm
        max_source_positions true_hidden_size intra_bottleneck_size fusion_hidden_size""",
    48: """intermediate_size ffn_dim d_ff n_inner d_inner encoder_ffn_dim decoder_ffn_dim ffn_hidden_size dff mlp_dim
        intermediate_size_mlp dense_intermediate_size dim_ff dim_feedforward""",
    16: """moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size expert_ffn_hidden_size
        kv_lora_rank q_lora_rank mamba_d_state state_size ssm_state_size num_conv_pos_embeddings num_queries
        hidden_size_per_layer_input moe_shared_expert_intermediate_size""",
    8: """head_dim d_kv d_head dim_head kv_channels v_head_dim qk_rope_head_dim qk_nope_head_dim global_head_dim
        linear_key_head_dim linear_value_head_dim chunk_size mamba_chunk_size""",
    6: "sliding_window window_size_left local_attention attention_chunk_size",
    4: """num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads attention_heads
        num_key_value_heads num_kv_heads num_experts num_local_experts n_routed_experts moe_num_experts rotary_dim
        linear_num_key_heads linear_num_value_heads attention_window num_conv_pos_embedding_groups mamba_n_heads
        num_encoder_attention_heads num_decoder_attention_heads""",
    2: """encoder_layers decoder_layers num_decoder_layers num_encoder_layers depth num_experts_per_tok moe_k moe_topk
        top_k_experts""",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace",
    64: "image_size",
    99: "vocab_size decoder_vocab_size src_vocab_size tgt_vocab_size vocab_size_per_layer_input entity_vocab_size",
    128: "max_position_embeddings n_positions",
}
SIZES = {name: size for size, names in _SIZES.items() for name in names.split()}
SIZES |= dict.fromkeys(["num_hidden_layers", "n_layer", "n_layers", "num_layers"], LAYERS)
UNSET = {"head_dim": 8, "num_key_value_heads": 2, "num_experts_per_tok": 2, "n_routed_experts": 4, "vocab_size": 99}
WIDTHS = "hidden_sizes", "conv_dim", "embed_dims", "neck_hidden_sizes"


def _setting(name, value, layers):
    if isinstance(value, dict) and name.endswith(("config", "encoder", "decoder", "rope_parameters")):
        return _settings(value)
    if type(value) is int and name.endswith(("token_id", "token_index")) and value > 98:
        return {"pad": 0, "bos": 1, "eos": 2}.get(name[:3], 90 + value % 9)
    if type(value) is int:
        return min(value, SIZES.get(name, value))
    if not isinstance(value, list | tuple):
        return value
    if name == "eos_token_id":
        return 2
    if name == "mrope_section":
        return [2, 1, 1]
    if name == "intermediate_size" and len(value) == layers:
        return [48] * min(layers, LAYERS)
    if name == "depths":
        return [min(depth, 2) for depth in value]
    if name in WIDTHS:
        return [width // 4 if width % 16 == 0 else width for width in value]
    return [*value[: LAYERS - 1], value[-1]] if len(value) == layers > LAYERS and "layer" in name else value


def _settings(settings):
    layers = settings.get("num_hidden_layers") or 0
    small = {name: _setting(name, value, layers) for name, value in settings.items()}
    if small.get("num_hidden_layers") != settings.get("num_hidden_layers"):
        small = {name: value for name, value in small.items() if name not in ("out_features", "out_indices")}
        small.pop("per_layer_config", None)
    small |= {name: size for name, size in UNSET.items() if settings.get(name, 0) is None}
    if "attn_layer_offset" in settings:
        small |= {"attn_layer_offset": 1, "attn_layer_period": 2}
    if "depths" in settings and isinstance(settings.get("num_heads"), list | tuple):
        small["num_heads"] = [2] * len(settings["num_heads"])
        small |= {"window_size": 2} if "window_size" in settings else {}
    if "num_kv_shared_layers" in settings:
        small["num_kv_shared_layers"] = 0
    if "qk_rope_head_dim" in settings:
        small.pop("qk_head_dim", None)
    elif small.get("num_key_value_heads") == 4 and settings["num_key_value_heads"] != settings.get(
        "num_attention_heads"
    ):
        small["num_key_value_heads"] = 2
    if settings.get("model_type", "").startswith("mamba2") or "mamba_d_head" in settings:
        small |= {"mamba_d_head": 16} if "mamba_d_head" in settings else {"head_dim": 16}
        if small.get("mamba_d_ssm"):
            small["mamba_d_ssm"] = 64
    return small


def shrunk(config):
    return type(config).from_dict(_settings(config.to_dict()))
