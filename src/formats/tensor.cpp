#include "formats/tensor.h"

#include "base/unaligned.h"

namespace reprise {

int64_t IntegerList::operator[](size_t index) const {
  const std::byte* entry = &bytes[index * width];
  return width == sizeof(int64_t) ? loadUnaligned<int64_t>(entry) : loadUnaligned<int32_t>(entry);
}

}  // namespace reprise
