#pragma once

#include <string>
#include <vector>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace reprise::jinja {

// Each comment lists a node's children.
enum class Op {
  // Expressions
  kConstant,
  kName,
  kList,         // items...
  kTuple,        // items...
  kDict,         // (key, value)...
  kAttribute,    // value
  kItem,         // value, key
  kSlice,        // value, start, stop, step
  kCall,         // function, arguments...
  kFilter,       // value, arguments...
  kTest,         // value, arguments...
  kNot,          // value
  kNegate,       // value
  kAnd,          // left, right
  kOr,           // left, right
  kOperations,   // value, operands...: applied from the left
  kComparisons,  // value, operands...: true if each holds of its neighbours
  kConditional,  // value, condition, otherwise
  kCapture,      // body: its output, as a string
  kMacro,        // parameters..., body
  // Parts of expressions
  kOperand,  // value
  kNamed,    // value: an argument, or a parameter with its default
  kSpread,   // value: `*list` or `**dict`
  // Statements
  kBody,   // statements...
  kPrint,  // value
  kIf,     // (condition, body)...
  kFor,    // target, sequence, condition, body, body for an empty loop
  kSet,    // target, value
  kWith,   // (target, value)..., body
  kBreak,
  kContinue,
};

struct Node {
  Op op;
  int line = 0;
  int height = 1;
  std::string name;
  Value constant;
  BinaryOperator apply = nullptr;  // of an operand
  std::vector<Node> children;

  const Node& operator[](size_t index) const { return children[index]; }
};

}  // namespace reprise::jinja
