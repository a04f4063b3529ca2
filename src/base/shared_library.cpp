#include "base/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace reprise {

SharedLibrary::SharedLibrary(std::initializer_list<const char*> names, std::string_view fix) {
  std::string causes;
  for (const char* name : names) {
    handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) {
      name_ = name;
      return;
    }
    causes += fmt::format("{}. ", dlerror());
  }
  fail(ErrorKind::kNotFound, "cannot load {}{}", causes, fix);
}

void* SharedLibrary::address(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail(ErrorKind::kUnsupported, "{} has no {}. Install a newer release.", name_, symbol);
  return address;
}

}  // namespace reprise
