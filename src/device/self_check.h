#pragma once

#include "program/backend.h"

namespace reprise {

// Runs a tiny seeded model with every kind of layer on both back ends: a prefill, a few rows, and then enough decodes
// to replay a graph. Throws where their logits differ by more than rounding explains, or `tested` picks a token
// wrongly.
void requireAgreement(const Backend& tested, const Backend& trusted);

}  // namespace reprise
