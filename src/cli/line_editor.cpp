#include "cli/line_editor.h"

#include <histedit.h>
#include <langinfo.h>

#include <clocale>
#include <cstdio>
#include <new>
#include <string_view>

#include "base/error.h"
#include "base/numbers.h"
#include "base/utf8.h"
#include "cli/console.h"

namespace reprise::cli {
namespace {

constexpr int kHistoryLines = 1000;
constexpr size_t kMaxLineBytes = size_t{16} << 20;

// libedit drops what the locale cannot spell, and containers often have no locale at all.
void useUtf8Locale() {
  const bool set = std::setlocale(LC_CTYPE, "") != nullptr;
  if (!set || std::string_view(nl_langinfo(CODESET)) != "UTF-8") std::setlocale(LC_CTYPE, "C.UTF-8");
}

}  // namespace

LineEditor::LineEditor() {
  if (!inputIsTerminal()) return;
  useUtf8Locale();
  // The prompt and the echo go to standard error, so that standard output holds only answers.
  editor_ = el_init("reprise", stdin, stderr, stderr);
  history_ = history_init();
  if (editor_ == nullptr || history_ == nullptr) throw std::bad_alloc();
  HistEvent event;
  history(history_, &event, H_SETSIZE, kHistoryLines);
  el_set(editor_, EL_CLIENTDATA, this);
  el_set(editor_, EL_PROMPT, promptOf);
  el_set(editor_, EL_EDITOR, "emacs");
  el_set(editor_, EL_HIST, history, history_);
  el_set(editor_, EL_GETCFN, nextKey);
  el_set(editor_, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  el_set(editor_, EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
}

LineEditor::~LineEditor() {
  if (editor_ == nullptr) return;
  el_end(editor_);
  history_end(history_);
}

LineEditor& LineEditor::ownerOf(editline* editor) {
  LineEditor* owner = nullptr;
  el_get(editor, EL_CLIENTDATA, &owner);
  return *owner;
}

char* LineEditor::promptOf(editline* editor) { return ownerOf(editor).prompt_.data(); }

// libedit's own reader would sleep through a signal that came just before it.
int LineEditor::nextKey(editline* editor, wchar_t* key) noexcept {
  std::string& unread = ownerOf(editor).unread_;
  try {
    while (unread.empty() || decodeUtf8(unread).status == Utf8Char::Status::kIncomplete) {
      if (!readSomeInput(unread)) return 0;
    }
  } catch (const std::exception&) {
    return -1;  // The terminal has gone.
  }
  const Utf8Char next = decodeUtf8(unread);
  unread.erase(0, next.length);
  *key = static_cast<wchar_t>(next.codePoint);
  return 1;
}

std::optional<std::string> LineEditor::readPlainLine() {
  while (unread_.find('\n') == std::string::npos && readSomeInput(unread_)) {
    if (unread_.size() > kMaxLineBytes) {
      fail(ErrorKind::kCapacity, "a line is longer than the limit of {}. Split it.", formatBytes(kMaxLineBytes));
    }
  }
  if (unread_.empty()) return std::nullopt;
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  return line;
}

std::optional<std::string> LineEditor::read(std::string prompt) {
  std::optional<std::string> line;
  if (editor_ == nullptr) {
    line = readPlainLine();
  } else {
    prompt_ = std::move(prompt);
    // Before the prompt shows, or the terminal itself would take the first keys.
    el_set(editor_, EL_PREP_TERM, 1);
    int count = 0;
    if (const char* typed = el_gets(editor_, &count)) line = typed;
  }
  if (!line) return line;
  line->erase(line->find_last_not_of("\r\n") + 1);
  if (history_ != nullptr && !line->empty()) {
    HistEvent event;
    history(history_, &event, H_ENTER, line->c_str());
  }
  return sanitizeUtf8(*line);
}

}  // namespace reprise::cli
