#pragma once

namespace reprise {

class ChatTemplate;
struct CallFormat;

// What a template can write. The defaults are for one that knows no tools and takes any order of roles.
struct ChatHabits {
  bool takesSystem = true;
  bool takesLaterSystem = true;
  bool takesDeveloper = false;
  bool takesAnyOrder = true;  // and does not demand that the user and the assistant take turns
  bool needsUser = false;     // before the first answer
  bool takesLoneResult = true;
  bool takesUserAfterResult = true;
  bool showsTools = false;
  bool showsTextAfterResults = false;  // an assistant's text comes after the results of its calls, and ends the turn
  const CallFormat* format = nullptr;  // of the calls that it writes, if that is a known one
};

// No template declares any of this, so each is tried.
ChatHabits probeHabits(const ChatTemplate& chatTemplate);

}  // namespace reprise
