// What XGrammar leaves to the program that embeds it.
#include <xgrammar/grammar.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  // A failed check names its condition before the words that are meant for people.
  constexpr std::string_view kEndOfCondition = ") is false: ";
  const size_t end = message.find(kEndOfCondition);
  throw std::runtime_error(end == std::string::npos ? message : message.substr(end + kEndOfCondition.size()));
}

// Its warnings would quote clients' text, and are about constructs that never reach it.
void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/, const std::string& /*message*/) {}

// Nothing asks for Lark grammars, so their reader is not compiled.
Grammar LarkToGrammar(const std::string& /*source*/, const std::optional<TokenizerInfo>& /*tokenizer*/,
                      const std::vector<NamedGrammar>& /*named*/) {
  throw std::runtime_error("Lark grammars are not supported");
}

}  // namespace xgrammar
