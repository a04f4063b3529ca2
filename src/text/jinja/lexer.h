#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace reprise::jinja {

enum class TokenKind {
  kText,
  kPrintBegin,
  kBlockBegin,
  kTagEnd,
  kName,
  kSymbol,
  kString,
  kInteger,
  kFloat,
  kEnd,
};

struct Token {
  TokenKind kind;
  std::string text;  // for a string, its value
  int line;
};

// Splits a template as Jinja does with trim_blocks and lstrip_blocks. The last token is kEnd.
std::vector<Token> lex(std::string_view source);

[[noreturn]] void failOnSyntax(int line, std::string_view problem);

}  // namespace reprise::jinja
