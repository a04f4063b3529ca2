#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/utf8.h"
#include "formats/json.h"
#include "pipeline/wiring.h"
#include "reprise/stage.h"

namespace reprise::pipeline {
namespace {

template <class Entries>
auto* entryOf(Entries& entries, std::string_view name) {
  const auto found = std::ranges::find_if(entries, [&](const auto& entry) { return entry.name == name; });
  return found == entries.end() ? nullptr : &*found;
}

}  // namespace

Shape::Shape(std::initializer_list<int64_t> sizes) : rank_(sizes.size()) {
  if (rank_ > sizes_.size() || std::ranges::any_of(sizes, [](int64_t size) { return size < 0; })) {
    fail(ErrorKind::kInvalidInput, "a shape must have at most {} sizes, and none below 0.", sizes_.size());
  }
  std::ranges::copy(sizes, sizes_.begin());
}

size_t PortValue::rowBytes() const {
  size_t bytes = elementBytes;
  for (size_t axis = 1; axis < shape.size(); ++axis) bytes *= static_cast<size_t>(shape[axis]);
  return bytes;
}

PortValue PortValue::slice(int64_t firstRow, int64_t count) const {
  if (firstRow < 0 || count < 0 || count > rows() - firstRow) {
    fail(ErrorKind::kInvalidInput, "{} rows from row {} were asked of a value with {}.", count, firstRow, rows());
  }
  PortValue part = *this;
  part.data = static_cast<const std::byte*>(data) + static_cast<size_t>(firstRow) * rowBytes();
  part.shape[0] = count;
  return part;
}

PortValue textValue(std::string_view text) { return {.data = text.data(), .shape = {std::ssize(text)}}; }

PortValue jsonValue(std::string_view json) {
  return {.data = json.data(), .shape = {std::ssize(json)}, .kind = PortKind::kRequest};
}

PortValue audioValue(std::span<const float> samples, int sampleRate) {
  return {.data = samples.data(),
          .shape = {std::ssize(samples)},
          .kind = PortKind::kAudio,
          .elementBytes = sizeof(float),
          .rate = sampleRate};
}

PortValue imageValue(std::span<const uint8_t> rgb, int width, int height, int frameRate) {
  const uint64_t frameBytes = width > 0 && height > 0 ? uint64_t{3} * width * height : 0;
  if (frameBytes == 0 || rgb.size() % frameBytes != 0) {
    fail(ErrorKind::kInvalidInput, "{} bytes are no whole frames of {} by {} pixels, with three bytes for each.",
         rgb.size(), width, height);
  }
  return {.data = rgb.data(),
          .shape = {static_cast<int64_t>(rgb.size() / frameBytes), height, width, 3},
          .kind = PortKind::kImage,
          .rate = frameRate};
}

void PortBindings::bind(std::string_view name, const PortValue& value) {
  Entry* entry = entryOf(entries_, name);
  if (entry == nullptr) entry = &entries_.emplace_back(Entry{.name = std::string(name)});
  entry->value = value;
}

const PortValue* PortBindings::find(std::string_view name) const {
  const Entry* entry = entryOf(entries_, name);
  return entry != nullptr && entry->value ? &*entry->value : nullptr;
}

const PortValue& PortBindings::at(std::string_view name) const {
  if (const PortValue* value = find(name)) return *value;
  fail(ErrorKind::kInvalidInput, "the input \"{}\" is not bound. List it in the stage's inputs, and do not skip it.",
       printable(name));
}

// The names stay, so that binding them again allocates nothing.
void PortBindings::clear() {
  for (Entry& entry : entries_) {
    entry.value.reset();
    entry.consumed = 0;
  }
}

std::vector<std::string> PortBindings::names() const {
  std::vector<std::string> names;
  for (const Entry& entry : entries_) {
    if (entry.value) names.push_back(entry.name);
  }
  return names;
}

void PortBindings::consume(std::string_view name, int64_t rows) {
  const PortValue& value = at(name);
  if (rows < 0 || rows > value.rows()) {
    fail(ErrorKind::kInvalidInput, "{} rows of the input \"{}\" were consumed, but it holds {}.", rows, printable(name),
         value.rows());
  }
  Entry& entry = *entryOf(entries_, name);
  entry.value = value.slice(rows, value.rows() - rows);
  entry.consumed += rows;
}

void PortBindings::send(std::string_view name, const PortValue& rows) {
  const Entry* entry = entryOf(entries_, name);
  if (entry != nullptr && entry->outlet != nullptr) entry->outlet->send(rows);
}

size_t PortBindings::room(std::string_view name) const {
  const Entry* entry = entryOf(entries_, name);
  return entry != nullptr && entry->outlet != nullptr ? entry->outlet->room() : std::numeric_limits<int32_t>::max();
}

bool PortBindings::wanted(std::string_view name) const {
  const Entry* entry = entryOf(entries_, name);
  return entry != nullptr && entry->outlet != nullptr && entry->outlet->hasReaders();
}

Json jsonInput(const PortBindings& in, std::string_view name) {
  const PortValue* value = in.find(name);
  if (value == nullptr) return Json::object();
  const std::string source = fmt::format("the input \"{}\"", printable(name));
  if (value->kind != PortKind::kRequest && value->kind != PortKind::kText) {
    fail(ErrorKind::kInvalidInput, "{} must be a JSON object, but is {}.", source, toString(value->kind));
  }
  Json json = parseJson(value->text(), source);
  if (!json.is_object()) {
    fail(ErrorKind::kInvalidInput, "{} must be a JSON object, but is {}.", source, printable(value->text()));
  }
  return json;
}

}  // namespace reprise::pipeline
