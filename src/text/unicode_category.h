#pragma once

#include <utf8proc.h>

namespace reprise {

inline utf8proc_category_t categoryOf(char32_t code) { return utf8proc_category(static_cast<utf8proc_int32_t>(code)); }

// utf8proc numbers the categories in Unicode's order, so that all letters, for one, are a range.
inline bool inCategories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = categoryOf(code);
  return category >= first && category <= last;
}

}  // namespace reprise
