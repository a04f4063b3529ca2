#include "keywords.h"

#include "base/numbers.h"

namespace reprise::python {

void refuse(nb::handle value, std::string_view name, std::string_view wanted) {
  std::string message(name);
  message.append(" must be ").append(wanted).append(", not ").append(nb::inst_name(value).c_str()).append(".");
  throw nb::type_error(message.c_str());
}

void read(nb::handle value, std::string_view name, bool& field) {
  if (!nb::try_cast(value, field)) refuse(value, name, "True or False");
}

void read(nb::handle value, std::string_view name, float& field) {
  double number = 0;
  if (!nb::try_cast(value, number)) refuse(value, name, "a number");
  field = static_cast<float>(number);
}

void read(nb::handle value, std::string_view name, std::string& field) {
  nb::object encoded = nb::borrow(value);
  if (nb::hasattr(value, "__fspath__")) encoded = nb::module_::import_("os").attr("fsencode")(value);
  // As os.fsencode does, so that a file's name need not be UTF-8.
  if (nb::isinstance<nb::str>(value)) encoded = value.attr("encode")("utf-8", "surrogateescape");
  if (!nb::isinstance<nb::bytes>(encoded)) refuse(value, name, "a string");
  const auto bytes = nb::borrow<nb::bytes>(encoded);
  field.assign(bytes.c_str(), bytes.size());
}

void Keywords::takeSize(const char* name, uint64_t& field) {
  if (!nb::isinstance<nb::str>(find(name))) return take(name, field);
  std::string text;
  take(name, text);
  try {
    field = parseBytes(text);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", name, error.what());
  }
}

}  // namespace reprise::python
