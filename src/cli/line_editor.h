#pragma once

#include <optional>
#include <string>

struct editline;
struct history;

namespace reprise::cli {

// Reads lines from standard input. A terminal gets a prompt, editing keys and a history, which is never saved.
class LineEditor {
 public:
  LineEditor();
  ~LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;

  // The line without its end. Nothing at the end of the input, or after a signal.
  std::optional<std::string> read(std::string prompt);

 private:
  static LineEditor& ownerOf(editline* editor);
  static char* promptOf(editline* editor);
  static int nextKey(editline* editor, wchar_t* key) noexcept;
  std::optional<std::string> readPlainLine();

  editline* editor_ = nullptr;
  struct history* history_ = nullptr;
  std::string prompt_;
  std::string unread_;
};

}  // namespace reprise::cli
