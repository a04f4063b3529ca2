#include "text/grammar/matcher.h"

#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <climits>
#include <ctime>
#include <list>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/hash.h"
#include "base/utf8.h"
#include "text/grammar/ebnf.h"

namespace reprise {
namespace {

constexpr size_t kMaxKeptGrammars = 32;
constexpr size_t kMaxKeptBytes = size_t{32} << 20;
// An ambiguous grammar costs more with every token, and all requests wait for it. So an answer has a reserve of CPU
// time, which each mask tops up by several times what one walk through the vocabulary takes.
constexpr double kReserveSeconds = 2;
constexpr double kSecondsPerMask = 0.002;
constexpr double kSecondsPerId = 2e-6;

double threadSeconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

// Whether the bytes can be a part of valid UTF-8, as far as single bytes show.
bool isText(std::string_view bytes) {
  return std::ranges::none_of(bytes, [](uint8_t byte) { return byte == 0xC0 || byte == 0xC1 || byte >= 0xF5; });
}

xgrammar::TokenizerInfo describe(const Tokenizer& tokenizer, int32_t vocabularySize, std::span<const int32_t> endTokens,
                                 std::span<const int32_t> markers) {
  // XGrammar never allows a token with no text.
  std::vector<std::string> texts(vocabularySize);
  for (int32_t id = 0; id < vocabularySize; ++id) {
    if (std::ranges::find(endTokens, id) != endTokens.end()) continue;
    if (std::ranges::find(markers, id) != markers.end()) {
      texts[id] = "\xFF";
    } else if (!tokenizer.isControl(id) && isText(tokenizer.bytes(id))) {
      texts[id] = tokenizer.bytes(id);
    }
  }
  return {texts, xgrammar::VocabType::RAW, vocabularySize, std::vector<int32_t>()};
}

xgrammar::Grammar parse(const GrammarSource& source) {
  if (!source.isStructuralTag) return xgrammar::Grammar::FromEBNF(source.text);
  auto result = xgrammar::Grammar::FromStructuralTag(source.text);
  if (auto* grammar = std::get_if<xgrammar::Grammar>(&result)) return std::move(*grammar);
  throw std::runtime_error(
      std::visit([](const auto& error) { return std::string(error.what()); }, std::get<1>(result)));
}

}  // namespace

struct Matcher::State {
  template <class Work>
  void spend(double allowance, const Work& work) {
    const double start = threadSeconds();
    try {
      work();
    } catch (const Error&) {
      throw;
    } catch (const std::runtime_error& error) {
      fail(ErrorKind::kInvalidInput, "the grammar cannot be followed: {}. Simplify it.", sanitizeUtf8(error.what()));
    }
    reserve = std::min(reserve + allowance - (threadSeconds() - start), kReserveSeconds);
    if (reserve < 0) {
      fail(ErrorKind::kInvalidInput,
           "the grammar takes too long to follow. Rewrite it so that a text can match in only one way.");
    }
  }

  xgrammar::GrammarMatcher matcher;
  double reserve = kReserveSeconds;
};

Matcher::Matcher(std::unique_ptr<State> state) : state_(std::move(state)) {}
Matcher::Matcher(Matcher&&) noexcept = default;
Matcher::~Matcher() = default;

void Matcher::fill(std::span<uint32_t> mask) {
  auto words = static_cast<int64_t>(mask.size());
  DLTensor tensor{
      .data = mask.data(), .device = {kDLCPU, 0}, .ndim = 1, .dtype = xgrammar::GetBitmaskDLType(), .shape = &words};
  const auto ids = static_cast<double>(mask.size_bytes() * CHAR_BIT);
  state_->spend(kSecondsPerMask + kSecondsPerId * ids, [&] { state_->matcher.FillNextTokenBitmask(&tensor); });
}

void Matcher::accept(int32_t token) {
  state_->spend(0, [&] {
    if (!state_->matcher.AcceptToken(token)) fail(ErrorKind::kInternal, "the grammar refuses token {}.", token);
  });
}

bool Matcher::complete() const { return state_->matcher.IsCompleted(); }

void Matcher::restart() { state_->matcher.Reset(); }

struct GrammarCompiler::State {
  struct Kept {
    std::string digest;
    xgrammar::CompiledGrammar grammar;
  };

  std::optional<xgrammar::CompiledGrammar> find(const std::string& digest) {
    const std::lock_guard lock(mutex);
    const auto found = std::ranges::find(kept, digest, &Kept::digest);
    if (found == kept.end()) return std::nullopt;
    kept.splice(kept.begin(), kept, found);
    return found->grammar;
  }

  // A grammar grows with the masks that answers have needed, so the sizes are read afresh.
  void keep(Kept newest) {
    const std::lock_guard lock(mutex);
    kept.push_front(std::move(newest));
    size_t bytes = 0;
    size_t count = 0;
    std::erase_if(kept, [&](const Kept& entry) {
      bytes += entry.grammar.MemorySizeBytes();
      return ++count > 1 && (count > kMaxKeptGrammars || bytes > kMaxKeptBytes);
    });
  }

  xgrammar::CompiledGrammar compile(std::span<const GrammarSource> sources) const {
    try {
      std::vector<xgrammar::Grammar> grammars;
      for (const GrammarSource& source : sources) grammars.push_back(parse(source));
      // Masks are made when an answer first needs them, since it visits few of a large grammar's states.
      xgrammar::GrammarCompiler compiler(vocabulary, 1, false, -1, true);
      return compiler.CompileGrammar(grammars.size() == 1 ? grammars.front() : xgrammar::Grammar::Union(grammars));
    } catch (const std::runtime_error& error) {
      fail(ErrorKind::kInvalidInput, "the grammar does not compile: {}.",
           sanitizeUtf8(std::string_view(error.what()).substr(0, 300)));
    }
  }

  xgrammar::TokenizerInfo vocabulary;
  std::mutex mutex;
  std::list<Kept> kept;  // the last used first
};

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer, int32_t vocabularySize, std::span<const int32_t> endTokens,
                                 std::span<const int32_t> markers)
    : state_(new State{describe(tokenizer, vocabularySize, endTokens, markers)}) {}

GrammarCompiler::~GrammarCompiler() = default;

Matcher GrammarCompiler::start(std::span<const GrammarSource> sources) const {
  Hasher hasher;
  for (const GrammarSource& source : sources) {
    checkGrammarBytes(source.text.size());
    hasher.add(fmt::format("{} {} ", source.isStructuralTag, source.text.size())).add(source.text);
  }
  std::string digest = hasher.finishHex();
  std::optional<xgrammar::CompiledGrammar> grammar = state_->find(digest);
  if (!grammar) {
    grammar = state_->compile(sources);
    state_->keep({std::move(digest), *grammar});
  }
  return Matcher(std::make_unique<Matcher::State>(Matcher::State{xgrammar::GrammarMatcher(*grammar)}));
}

}  // namespace reprise
