#include "text/bpe/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"
#include "base/utf8.h"

namespace reprise {
namespace {

// Steps that each lengthen the text would otherwise multiply it without bound. NFKD alone can reach 11 times.
constexpr size_t kMaxGrowth = 16;
constexpr size_t kGrowthAllowance = 1024;

bool isAscii(char byte) { return static_cast<uint8_t>(byte) < 0x80; }
int combiningClass(utf8proc_int32_t codePoint) { return utf8proc_get_property(codePoint)->combining_class; }

// utf8proc's one-call forms order combining marks in quadratic time, so they are sorted here.
std::string toForm(std::string_view text, UnicodeForm form) {
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (form.compatibility ? UTF8PROC_COMPAT : 0) |
                                                      (form.compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
  std::vector<utf8proc_int32_t> points;
  while (!text.empty()) {
    const Utf8Char next = decodeUtf8(text);
    text.remove_prefix(next.length);
    std::array<utf8proc_int32_t, 18> parts{};  // The longest decomposition, that of U+FDFA.
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(next.codePoint), parts.data(),
                                               parts.size(), options, nullptr);
    points.insert(points.end(), parts.begin(), parts.begin() + std::clamp<ptrdiff_t>(count, 0, parts.size()));
  }
  for (auto marks = points.begin(); marks != points.end();) {
    const auto starter = std::ranges::find(marks, points.end(), 0, combiningClass);
    if (starter - marks > 1) std::ranges::stable_sort(marks, starter, {}, combiningClass);
    marks = starter == points.end() ? starter : starter + 1;
  }
  points.resize(utf8proc_normalize_utf32(points.data(), std::ssize(points), options));
  std::string result;
  for (const utf8proc_int32_t point : points) appendUtf8(result, point);
  return result;
}

// Leaves alone what both versions start and end with, so that a control token beside plain text keeps its marks.
void replaceDifference(MarkedText::Editor& editor, std::string_view text, ByteRange range, std::string_view after) {
  for (; range.size() > 0 && after.starts_with(text[range.begin]); ++range.begin) after.remove_prefix(1);
  for (; range.size() > 0 && after.ends_with(text[range.end - 1]); --range.end) after.remove_suffix(1);
  editor.replace(range, after);
}

void edit(MarkedText::Editor& editor, std::string_view text, UnicodeForm form, size_t /*maxBytes*/) {
  // ASCII never changes or joins what precedes it. Only the last letter before other characters can take a mark.
  for (size_t end = 0; end < text.size();) {
    size_t begin = end;
    while (begin < text.size() && isAscii(text[begin])) ++begin;
    if (begin == text.size()) return;
    for (end = begin; end < text.size() && !isAscii(text[end]);) ++end;
    const ByteRange run{begin == 0 ? 0 : begin - 1, end};
    replaceDifference(editor, text, run, toForm(run.of(text), form));
  }
}

void checkGrowth(size_t bytes, size_t maxBytes) {
  if (bytes <= maxBytes) return;
  fail(ErrorKind::kCapacity, "the tokenizer's normalizer makes a text over {} times as long. Check tokenizer.json.",
       kMaxGrowth);
}

void edit(MarkedText::Editor& editor, std::string_view text, const Prepend& step, size_t /*maxBytes*/) {
  if (!text.empty()) editor.replace({0, 0}, step.prefix);
}

void edit(MarkedText::Editor& editor, std::string_view text, const Replace& step, size_t maxBytes) {
  const std::vector<ByteRange> matches = step.pattern.findAll(text);
  checkGrowth(matches.size() * step.replacement.size(), maxBytes);
  for (const ByteRange match : matches) editor.replace(match, step.replacement);
}

}  // namespace

MarkedText normalize(MarkedText text, std::span<const Normalizer> steps) {
  const size_t maxBytes = text.text().size() * kMaxGrowth + kGrowthAllowance;
  for (const Normalizer& step : steps) {
    MarkedText::Editor editor(text);
    std::visit([&](const auto& rule) { edit(editor, text.text(), rule, maxBytes); }, step);
    text = editor.finish();
    checkGrowth(text.text().size(), maxBytes);
  }
  return text;
}

MarkedText replaceInvalidUtf8(const MarkedText& text) {
  MarkedText::Editor editor(text);
  const std::string_view bytes = text.text();
  for (size_t at = validUtf8Prefix(bytes); at < bytes.size(); at += validUtf8Prefix(bytes.substr(at))) {
    const ByteRange broken{at, at + decodeUtf8(bytes.substr(at)).length};
    editor.replace(broken, sanitizeUtf8(broken.of(bytes)));
    at = broken.end;
  }
  return editor.finish();
}

}  // namespace reprise
