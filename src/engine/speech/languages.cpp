#include "engine/speech/languages.h"

#include <algorithm>
#include <array>

#include "base/ascii.h"
#include "engine/speech/transcript.h"

namespace reprise {
namespace {

struct Language {
  std::string_view code;
  std::string_view name;
};

// A code's first name is its usual one. The last few are other codes for the same language.
constexpr auto kLanguages = std::to_array<Language>({
    {"af", "afrikaans"},   {"am", "amharic"},
    {"ar", "arabic"},      {"as", "assamese"},
    {"az", "azerbaijani"}, {"ba", "bashkir"},
    {"be", "belarusian"},  {"bg", "bulgarian"},
    {"bn", "bengali"},     {"bo", "tibetan"},
    {"br", "breton"},      {"bs", "bosnian"},
    {"ca", "catalan"},     {"cs", "czech"},
    {"cy", "welsh"},       {"da", "danish"},
    {"de", "german"},      {"el", "greek"},
    {"en", "english"},     {"es", "spanish"},
    {"et", "estonian"},    {"eu", "basque"},
    {"fa", "persian"},     {"fi", "finnish"},
    {"fo", "faroese"},     {"fr", "french"},
    {"gl", "galician"},    {"gu", "gujarati"},
    {"ha", "hausa"},       {"haw", "hawaiian"},
    {"he", "hebrew"},      {"hi", "hindi"},
    {"hr", "croatian"},    {"ht", "haitian creole"},
    {"hu", "hungarian"},   {"hy", "armenian"},
    {"id", "indonesian"},  {"is", "icelandic"},
    {"it", "italian"},     {"ja", "japanese"},
    {"jw", "javanese"},    {"ka", "georgian"},
    {"kk", "kazakh"},      {"km", "khmer"},
    {"kn", "kannada"},     {"ko", "korean"},
    {"la", "latin"},       {"lb", "luxembourgish"},
    {"ln", "lingala"},     {"lo", "lao"},
    {"lt", "lithuanian"},  {"lv", "latvian"},
    {"mg", "malagasy"},    {"mi", "maori"},
    {"mk", "macedonian"},  {"ml", "malayalam"},
    {"mn", "mongolian"},   {"mr", "marathi"},
    {"ms", "malay"},       {"mt", "maltese"},
    {"my", "myanmar"},     {"ne", "nepali"},
    {"nl", "dutch"},       {"nn", "nynorsk"},
    {"no", "norwegian"},   {"oc", "occitan"},
    {"pa", "punjabi"},     {"pl", "polish"},
    {"ps", "pashto"},      {"pt", "portuguese"},
    {"ro", "romanian"},    {"ru", "russian"},
    {"sa", "sanskrit"},    {"sd", "sindhi"},
    {"si", "sinhala"},     {"sk", "slovak"},
    {"sl", "slovenian"},   {"sn", "shona"},
    {"so", "somali"},      {"sq", "albanian"},
    {"sr", "serbian"},     {"su", "sundanese"},
    {"sv", "swedish"},     {"sw", "swahili"},
    {"ta", "tamil"},       {"te", "telugu"},
    {"tg", "tajik"},       {"th", "thai"},
    {"tk", "turkmen"},     {"tl", "tagalog"},
    {"tr", "turkish"},     {"tt", "tatar"},
    {"uk", "ukrainian"},   {"ur", "urdu"},
    {"uz", "uzbek"},       {"vi", "vietnamese"},
    {"yi", "yiddish"},     {"yo", "yoruba"},
    {"yue", "cantonese"},  {"zh", "chinese"},
    {"ca", "valencian"},   {"es", "castilian"},
    {"ht", "haitian"},     {"lb", "letzeburgesch"},
    {"my", "burmese"},     {"nl", "flemish"},
    {"pa", "panjabi"},     {"ps", "pushto"},
    {"ro", "moldavian"},   {"ro", "moldovan"},
    {"si", "sinhalese"},   {"zh", "mandarin"},
    {"jw", "jv"},          {"no", "nb"},
    {"tl", "fil"},
});

}  // namespace

std::string languageCode(std::string_view language) {
  const std::string name = lowerCase(language.substr(0, language.find_first_of("-_")));
  const auto* found = std::ranges::find(kLanguages, name, &Language::name);
  return found == kLanguages.end() ? name : std::string(found->code);
}

std::string_view languageName(std::string_view code) {
  const auto* found = std::ranges::find(kLanguages, code, &Language::code);
  return found == kLanguages.end() ? code : found->name;
}

}  // namespace reprise
