#pragma once

#include <cstdint>
#include <vector>

namespace baton::operators {

/// What a fusion computes for one row, in the few operations that all operators are written in.
/// Truth values are the floats 0 and 1.
struct Node {
  enum class Kind : std::uint8_t {
    constant,
    input,
    add,
    subtract,
    multiply,
    divide,
    less,
    less_or_equal,
    equal,
    select,
    absolute,
    sqrt,
    exp,
    log,
    tanh,
    erf,
    /// Rounds to the nearest bf16.
    narrow,
    /// The same for fp16. This and the next two are for GPUs only.
    downcast_to_fp16,
    column,
    /// A random number in [0, 1), from the four inputs that start at `number`.
    uniform,
    sum,
    maximum,
    columns,
  };

  Kind kind = Kind::constant;
  std::vector<int> operands;
  /// A constant's value, or an input's position.
  double number = 0;
  /// Whether it differs from column to column.
  bool varies = false;
  /// How many columns further on an input, a random number or the column's number is taken.
  std::int64_t shift = 0;

  bool is_reduction() const { return kind == Kind::sum || kind == Kind::maximum; }
  bool operator==(const Node&) const = default;
};

class Term;

/// Nodes in an order in which operands come first. Equal nodes are one.
class Expression {
 public:
  Term constant(double value);
  Term input(int position, bool varies, std::int64_t shift = 0);
  Term column(std::int64_t shift = 0);
  Term uniform(int position, std::int64_t shift, bool varies);
  Term apply(Node::Kind kind, const std::vector<Term>& operands);

  const std::vector<Node>& nodes() const { return nodes_; }

 private:
  Term add(Node node);

  std::vector<Node> nodes_;
};

/// A node with arithmetic, or a number that becomes one beside a node.
class Term {
 public:
  Term(double number) : number_(number) {}
  Term(Expression& expression, int node) : expression_(&expression), node_(node) {}

  int node_in(Expression& expression) const {
    return expression_ != nullptr ? node_ : expression.constant(number_).node_;
  }
  /// At least one operand must be a node.
  static Term of(Node::Kind kind, const std::vector<Term>& operands);

  friend Term operator+(Term a, Term b) { return of(Node::Kind::add, {a, b}); }
  friend Term operator-(Term a, Term b) { return of(Node::Kind::subtract, {a, b}); }
  friend Term operator*(Term a, Term b) { return of(Node::Kind::multiply, {a, b}); }
  friend Term operator/(Term a, Term b) { return of(Node::Kind::divide, {a, b}); }
  friend Term operator<(Term a, Term b) { return of(Node::Kind::less, {a, b}); }
  friend Term operator<=(Term a, Term b) { return of(Node::Kind::less_or_equal, {a, b}); }
  friend Term operator-(Term a) { return a * -1.0; }

 private:
  Expression* expression_ = nullptr;
  int node_ = 0;
  double number_ = 0;
};

}  // namespace baton::operators
