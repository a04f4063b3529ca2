#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "text/detokenizer.h"
#include "text/stop_strings.h"

namespace reprise {

// An answer's text, up to its stop string. It runs on the engine's thread, so that a stop costs no further step, and it
// allocates nothing after construction.
class TextStream {
 public:
  TextStream(Detokenizer detokenizer, std::span<const std::string> stops);

  // Both give the text that can now be shown, which is valid until the next call.
  std::string_view push(int32_t token);
  std::string_view finish();

  std::optional<size_t> stop() const { return stops_.found(); }
  size_t maxBytesPerToken() const { return detokenizer_.maxChunkBytes(); }

 private:
  void filterDecoded();

  Detokenizer detokenizer_;
  StopStrings stops_;
  std::string decoded_;
  std::string shown_;
};

}  // namespace reprise
