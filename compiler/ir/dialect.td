#ifndef BATON_DIALECT_TD
#define BATON_DIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Baton_Dialect : Dialect {
  let name = "baton";
  let cppNamespace = "::baton::ir";
  let summary = "A training step: calls of ATen operators, then chunks, then a program for each rank";
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def Baton_Value : TypeDef<Baton_Dialect, "Value"> {
  let mnemonic = "tensor";
  let summary = "tensor";
  let description = [{
    An immutable tensor without strides, such as `!baton.tensor<f32[n,12]>`. Operations write it as `f32[n,12]`.
    Each size is a polynomial in `n`, the number of samples that the enclosing function runs on, and in variables with
    their most: `l0<512>` is a length that the batch is padded to, and `t1<n*l0<512>>` counts the positions of a
    live set. `div(l0<512>+1,2)` rounds down.
  }];
  let parameters = (ins AttrOrTypeParameter<"::baton::TensorType", "", "const ::baton::TensorType&">:$tensor);
  let hasCustomAssemblyFormat = 1;
}

def Baton_Arguments : AttrDef<Baton_Dialect, "Arguments"> {
  let mnemonic = "arguments";
  let summary = "the arguments of an ATen call, with its operands by number";
  let parameters = (ins AttrOrTypeParameter<"::std::vector<::baton::Argument>", "",
                                            "const ::std::vector<::baton::Argument>&">:$list);
  let hasCustomAssemblyFormat = 1;
}

#endif  // BATON_DIALECT_TD
