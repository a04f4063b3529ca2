// Every family, by the name of the constant in its file. Where two share a GGUF architecture, the first is taken.

// Attention in every layer
REPRISE_FAMILY(kLlama)
REPRISE_FAMILY(kMistral)
REPRISE_FAMILY(kQwen2)
REPRISE_FAMILY(kQwen3)
REPRISE_FAMILY(kQwen3Moe)
REPRISE_FAMILY(kGpt2)
REPRISE_FAMILY(kGemma3)
REPRISE_FAMILY(kGemma4)
REPRISE_FAMILY(kQwen3Vl)
REPRISE_FAMILY(kQwen3VlMoe)
REPRISE_FAMILY(kQwen3Omni)

// State-space layers
REPRISE_FAMILY(kMamba2)
REPRISE_FAMILY(kGraniteHybrid)
REPRISE_FAMILY(kGraniteAttention)
REPRISE_FAMILY(kNemotronH)
REPRISE_FAMILY(kNemotronHMoe)

// Linear attention and convolutions
REPRISE_FAMILY(kLfm2)
REPRISE_FAMILY(kLfm2Moe)
REPRISE_FAMILY(kQwen35)
REPRISE_FAMILY(kQwen35Moe)
