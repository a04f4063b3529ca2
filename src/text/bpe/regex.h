#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/byte_range.h"

struct pcre2_real_code_8;

namespace reprise {

// A regular expression in the dialect of tokenizer files, which is Oniguruma's.
class Regex {
 public:
  explicit Regex(std::string_view pattern);
  static Regex literal(std::string_view text);

  // The matches in valid UTF-8, from left to right.
  std::vector<ByteRange> findAll(std::string_view text) const;

  const std::string& pattern() const { return pattern_; }
  bool operator==(const Regex& other) const { return pattern_ == other.pattern_; }

 private:
  std::string pattern_;
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace reprise
