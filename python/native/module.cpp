#include <exception>

#include "bindings.h"

NB_MODULE(_native, module) {
  namespace nb = nanobind;
  using namespace reprise;

  // A daemon thread may still hold a runtime when the interpreter exits.
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      const nb::object raised = python::toPython(std::optional(error));
      PyErr_SetObject(raised.type().ptr(), raised.ptr());
    }
  });
  module.attr("VERSION") = REPRISE_VERSION;
  python::bindAudio(module);
  python::bindRuntime(module);
  python::bindPipeline(module);
}
