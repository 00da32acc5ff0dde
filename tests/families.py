"""A tiny random model of any causal family in transformers, made by shrinking its default config."""

import inspect

import torch
import transformers as tf
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import tiny

ALL = sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
LAYERS, MOST_PARAMETERS = 4, 10_000_000
_SIZES = {
    tiny.VOCAB: "vocab_size vocab_size_per_layer_input",
    512: "max_position_embeddings n_positions max_seq_len max_target_positions context_length",
    64: "mamba_d_ssm attention_hidden_size",
    48: "intermediate_size ffn_dim ffn_hidden_size n_inner dff decoder_ffn_dim encoder_ffn_dim d_inner "
    "intermediate_size_mlp dense_intermediate_size shared_intermediate_size mlp_dim prefix_dense_intermediate_size",
    32: "hidden_size n_embd d_model embed_dim emb_dim word_embed_proj_dim embedding_size lru_width "
    "input_embedding_size output_embedding_size",
    16: "moe_intermediate_size shared_expert_intermediate_size moe_shared_expert_intermediate_size "
    "expert_ffn_hidden_size kv_lora_rank q_lora_rank o_lora_rank mamba_d_head mamba_head_dim "
    "mamba_headdim index_head_dim",
    8: "head_dim d_head kv_channels global_head_dim swa_head_dim v_head_dim swa_v_head_dim qk_rope_head_dim "
    "qk_nope_head_dim linear_key_head_dim linear_value_head_dim linear_head_dim mamba_d_state "
    "ssm_state_size state_size mamba_chunk_size chunk_size hidden_size_per_layer_input laurel_rank adapter_rank",
    6: "sliding_window",
    4: "num_attention_heads n_head n_heads num_heads decoder_attention_heads encoder_attention_heads attention_heads "
    "num_key_value_heads swa_num_attention_heads swa_num_key_value_heads num_kv_heads num_query_groups rotary_dim "
    "num_experts num_local_experts n_routed_experts moe_num_experts zero_expert_num index_n_heads "
    "linear_num_key_heads linear_num_value_heads linear_num_heads mamba_n_heads mamba_num_heads mamba_dt_rank",
    2: "num_experts_per_tok moe_topk moe_k top_k_experts attn_layer_period expert_layer_period o_groups",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace num_dense_layers attn_layer_offset "
    "expert_layer_offset",
    0: "num_kv_shared_layers",
}
SIZES = {name: size for size, names in _SIZES.items() for name in names.split()}
SIZES |= dict.fromkeys(("num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers"), LAYERS)
SIZES |= {"indexer_n_heads": 2, "indexer_head_dim": 8, "hc_lowrank": 16}
SIZES |= {"first_dense_intermediate_size": 48, "shared_experts_intermediate_size": 16}
SIZES |= {"encoder_layers": LAYERS, "depth": 1}
# What a family needs besides, for its sizes to agree with each other.
_INDEXER = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 8, "indexer_budget": 8}
_INDEXER |= {"indexer_compress_ratio": 4}
_SLIDING = {"swa_num_attention_heads": 4, "swa_num_key_value_heads": 4, "swa_kv_lora_rank": 16, "swa_q_lora_rank": 16}
_SLIDING |= {"swa_qk_nope_head_dim": 8, "swa_qk_rope_head_dim": 8, "swa_v_head_dim": 8, "swa_head_dim": 16}
EXTRA = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "dbrx": {
        "attn_config": {"kv_n_heads": 4, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 32, "moe_num_experts": 4, "moe_top_k": 2},
    },
    "dots1": {"n_shared_experts": 1},
    "dots3_note_vision": {"adapter_in_dim": 32},
    "dots3_note_text": _SLIDING,
    "gemma4_text": {"global_head_dim": 8},
    "gemma4_unified_text": {"global_head_dim": 8},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "hunyuan_v1_dense": {"head_dim": 8},
    "hunyuan_v1_moe": {"head_dim": 8},
    "inkling2_loop_text": {"unpadded_vocab_size": tiny.VOCAB},
    "inkling2_text": {"unpadded_vocab_size": tiny.VOCAB},
    "kolibri1_1": {"head_dim": 16, "index_num_heads": 2, "index_num_local_heads": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "longcat_flash": {"head_dim": 8, "num_layers": 2},
    "mamba2": {"head_dim": 16},
    "mimo_v2_flash": {"head_dim": 24, "num_key_value_heads": 2},
    "ministral": {"head_dim": 8},
    "mllama_text_model": {"cross_attention_layers": [1]},
    "nemotron": {"num_key_value_heads": 4},
    "qwen4_exp_text": _INDEXER,
    "reformer": {"axial_pos_embds": False},
    "roc_bert": {"shape_embed_dim": 8, "pronunciation_embed_dim": 8},
    "xmod": {"default_language": "en_XX"},
    "zaya": {"num_experts_per_tok": 1},
}


def _shrunk(config):
    """The settings that make a config, and those inside it, tiny."""
    fields, settings = config.to_dict(), {}
    config.allow_global_per_layer_attribute_access = True
    depth = getattr(config, "num_hidden_layers", None)
    for name in inspect.signature(type(config).__init__).parameters.keys() & fields.keys():
        value = getattr(config, name, None)
        if isinstance(value, tf.PreTrainedConfig):
            settings[name] = {"model_type": value.model_type} | _shrunk(value)
        elif name in SIZES and (type(value) is int or (value is None and "expert" in name)):
            settings[name] = SIZES[name]
        elif isinstance(value, list | tuple) and len(value) == depth:  # one for each layer: keep every kind
            kinds = [SIZES[name]] if name in SIZES else [v for i, v in enumerate(value) if v not in value[:i]]
            settings[name] = (kinds * LAYERS)[:LAYERS]
        elif name in ("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"):
            settings[name] = int(name != "bos_token_id")
        elif name == "is_decoder":
            settings[name] = True
    if "qk_rope_head_dim" in settings:
        settings.pop("head_dim", None)
    return settings | EXTRA.get(config.model_type, {})


def subject(family):
    kind = tf.CONFIG_MAPPING[family]
    config = kind(**_shrunk(kind()))
    with torch.device("meta"):
        if (count := tf.AutoModelForCausalLM.from_config(config).num_parameters()) > MOST_PARAMETERS:
            raise ValueError(f"It still has {count:,} parameters.")
    torch.manual_seed(0)
    model = tf.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    tiny.perturb(model.parameters(), 0.05)
    with torch.no_grad():
        assert model(input_ids=torch.tensor([[5, 6, 7]]), use_cache=False).logits.isfinite().all()
    return model
