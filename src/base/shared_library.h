#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace reprise {

// A library that is loaded only when it is needed, so that the program starts without it. It is never unloaded.
class SharedLibrary {
 public:
  // Takes the first of `names` that loads, or throws an Error that ends with `fix`.
  SharedLibrary(std::initializer_list<const char*> names, std::string_view fix);

  // Throws where the library lacks it.
  template <class Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address(symbol));
  }

 private:
  void* address(const char* symbol) const;

  void* handle_ = nullptr;
  std::string name_;
};

}  // namespace reprise
