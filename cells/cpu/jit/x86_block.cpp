#include "cells/cpu/jit/x86_block.h"

#include <utility>

#include "cells/cpu/jit/registers.h"
#include "cells/ir/arithmetic.h"

namespace tenter::cpu::jit {
namespace {

using namespace Xbyak::util;  // NOLINT(*-build-using-namespace): the names of the registers.
using Xbyak::Operand;
using Vector = Assembler::Vector;

// The stack holds a word for each loop and each cursor, and then the spilled vectors.
class BlockEmitter {
 public:
  BlockEmitter(Assembler& assembler, const Block& block, const GeneralRegisters& bases)
      : x_(assembler),
        target_(assembler.target()),
        block_(block),
        registers_(block, target_.registers()),
        bases_(bases),
        cursors_(registers_of_cursors(block, bases)) {}

  int run() && {
    start_cursors();
    std::vector<Xbyak::Label> loops(block_.trips.size());
    for (auto loop = std::ssize(loops) - 1; loop >= 0; --loop) {
      x_.mov(counter(loop), block_.trips[loop]);
      x_.L(loops[loop]);
    }
    for (const int id : block_.order) emit(id);
    for (size_t loop = 0; loop < loops.size(); ++loop) {
      move_cursors(loop);
      x_.dec(counter(loop));
      x_.jnz(loops[loop], Assembler::T_NEAR);
    }
    rewind_bases();
    return spill_offset(registers_.stack_places());
  }

 private:
  static Xbyak::Address counter(size_t loop) { return qword[rsp + (8 * loop)]; }
  Xbyak::Address stacked(size_t cursor) const { return counter(block_.trips.size() + cursor); }
  int spill_offset(int place) const {
    const auto words = std::ssize(block_.trips) + std::ssize(cursors_);
    return static_cast<int>(ir::round_up(8 * words, target_.vector_bytes)) +
           (place * target_.vector_bytes);
  }

  static Xbyak::Address pointer_of(const Cursor& cursor) {
    return qword[rdi + (cursor.base * sizeof(Pointer))];
  }
  // One without a register passes through rax.
  bool is_stacked(size_t cursor) const {
    const Cursor& own = block_.cursors[cursor];
    return !cursors_[cursor] && (own.moves() || bases_[own.base]);
  }
  bool has_register_of_base(size_t cursor) const {
    const auto& base = bases_[block_.cursors[cursor].base];
    return base && cursors_[cursor] && base->getIdx() == cursors_[cursor]->getIdx();
  }

  void start_cursors() {
    for (size_t cursor = 0; cursor < cursors_.size(); ++cursor) {
      if (has_register_of_base(cursor) || !(cursors_[cursor] || is_stacked(cursor))) continue;
      const Xbyak::Reg64 to = cursors_[cursor].value_or(rax);
      const auto& base = bases_[block_.cursors[cursor].base];
      base ? x_.mov(to, *base) : x_.mov(to, pointer_of(block_.cursors[cursor]));
      if (is_stacked(cursor)) x_.mov(stacked(cursor), rax);
    }
  }

  void rewind_bases() {
    for (size_t cursor = 0; cursor < cursors_.size(); ++cursor) {
      if (!has_register_of_base(cursor) || !block_.cursors[cursor].moves()) continue;
      const int numbers = block_.cursors[cursor].strides.back() * block_.trips.back();
      x_.sub(*cursors_[cursor], numbers * target_.element_bytes);
    }
  }

  void move_cursors(size_t loop) {
    for (size_t cursor = 0; cursor < cursors_.size(); ++cursor) {
      const auto& strides = block_.cursors[cursor].strides;
      const int moved_inside = loop == 0 ? 0 : strides[loop - 1] * block_.trips[loop - 1];
      const int bytes = (strides[loop] - moved_inside) * target_.element_bytes;
      if (bytes == 0) continue;
      cursors_[cursor] ? x_.add(*cursors_[cursor], bytes) : x_.add(stacked(cursor), bytes);
    }
  }

  // It holds until the next call.
  Xbyak::Address memory_at(Address address, const Xbyak::AddressFrame& frame = ptr) {
    const auto& cursor = cursors_[address.cursor];
    if (!cursor) {
      x_.mov(rax, is_stacked(address.cursor) ? stacked(address.cursor)
                                             : pointer_of(block_.cursors[address.cursor]));
    }
    return frame[cursor.value_or(rax) + (int64_t{address.offset} * target_.element_bytes)];
  }

  // Of a value that is in no register.
  Xbyak::Address memory_of(int value, const Xbyak::AddressFrame& frame = ptr) {
    if (const auto place = registers_.on_stack(value)) return ptr[rsp + spill_offset(*place)];
    const Operation& source = block_.operations[value];
    return source.code == Code::kConstant ? frame[rip + x_.label_of(source)]
                                          : memory_at(source.address, frame);
  }

  bool is_one_number(int value) const { return x_.is_one_number(block_.operations[value]); }
  // Only the instructions of AVX-512 can broadcast an operand themselves.
  bool needs_register(int value) const { return is_one_number(value) && !target_.has_avx512(); }

  Vector free_register() {
    return x_.vector(registers_.take(
        [&](int from, int to) { x_.vmovaps(ptr[rsp + spill_offset(to)], x_.vector(from)); }));
  }

  void copy(const Vector& to, int value) {
    if (const auto from = registers_.find(value)) return x_.vmovaps(to, x_.vector(*from));
    is_one_number(value) ? x_.broadcast(to, memory_of(value)) : x_.vmovups(to, memory_of(value));
  }

  Vector in_register(int value) {
    if (!registers_.find(value)) {
      const Vector to = free_register();
      copy(to, value);
      registers_.assign(value, to.getIdx());
    }
    return x_.vector(*registers_.find(value));
  }

  // Loads what an instruction cannot read from memory, or had better not.
  void load_if_due(int value) {
    if (needs_register(value) || registers_.is_worth_loading(value)) in_register(value);
  }

  // A register with the value, for an instruction that overwrites it.
  Vector to_overwrite(int value) {
    if (is_reusable(value)) return in_register(value);
    const Vector result = free_register();
    copy(result, value);
    return result;
  }

  // The register of an input that dies now, or else a free one.
  Vector result_register(const Operation& operation) {
    for (const int input : operation.in) {
      if (input != kNoInput && is_reusable(input)) return in_register(input);
    }
    return free_register();
  }
  bool is_reusable(int value) const {
    return registers_.find(value) && registers_.is_last_use(value);
  }

  // Calls emit(operand) with the value's register, or else its memory.
  void with_operand(int value, const auto& emit) {
    const auto index = registers_.find(value);
    index ? emit(x_.vector(*index)) : emit(memory_of(value, is_one_number(value) ? ptr_b : ptr));
  }

  void emit(int id) {
    const Operation& operation = block_.operations[id];
    if (operation.code == Code::kStore) {
      store(operation);
      return registers_.advance();
    }
    const Vector result = compute(operation);
    registers_.advance();
    registers_.assign(id, result.getIdx());
  }

  void store(const Operation& operation) {
    const Vector from = in_register(operation.in[0]);
    if (operation.lanes == target_.lanes()) return x_.vmovups(memory_at(operation.address), from);
    x_.store_first(operation.lanes, from, free_register(),
                   [&](int done) { return memory_at(operation.address.shifted(done)); });
  }

  // The instruction overwrites one of its inputs, and may read one of the others from memory.
  Vector fma(const Operation& operation) {
    auto [a, b, c] = operation.in;
    for (const int input : operation.in) load_if_due(input);
    // The cheapest to overwrite is one that dies, and then one that must be loaded anyway.
    const auto cost = [&](int value) {
      if (is_reusable(value)) return 0;
      return registers_.find(value) ? 2 : 1;
    };
    if (cost(b) < cost(a)) std::swap(a, b);
    const bool overwrites_addend = cost(c) <= cost(a);
    const int overwritten = overwrites_addend ? c : a;
    int held = overwrites_addend ? a : c;
    const bool swaps = !registers_.find(held) && registers_.find(b);
    if (swaps) std::swap(held, b);
    const Vector second = in_register(held);
    const Vector result = to_overwrite(overwritten);
    using enum Assembler::FmaForm;
    const Assembler::FmaForm overwriting_factor = swaps ? kAddsLast : kMultipliesByLast;
    with_operand(b, [&](const Operand& third) {
      x_.fma(overwrites_addend ? kAddsToResult : overwriting_factor, result, second, third);
    });
    return result;
  }

  Vector select(const Operation& operation) {
    const auto [mask, yes, no] = operation.in;
    const Vector held_mask = in_register(mask);
    const Vector held_no = in_register(no);
    load_if_due(yes);
    const Vector result = target_.has_avx512() ? to_overwrite(mask) : result_register(operation);
    with_operand(yes, [&](const Operand& third) { x_.select(result, held_mask, third, held_no); });
    return result;
  }

  Vector compute(const Operation& operation) {
    auto [a, b, c] = operation.in;
    switch (operation.code) {
      case Code::kCopy:
        return to_overwrite(a);
      case Code::kFma:
        return fma(operation);
      case Code::kSelect:
        return select(operation);
      case Code::kAdd:
      case Code::kMultiply:
      case Code::kAnd:
      case Code::kEqual:
        if (needs_register(b) || (registers_.find(b) && !registers_.find(a))) std::swap(a, b);
        break;
      default:
        break;
    }
    const Vector first = in_register(a);
    if (b != kNoInput) load_if_due(b);
    const Vector result = result_register(operation);
    if (operation.code == Code::kLoadFirst) {
      x_.load_first(result, first, memory_at(operation.address));
    } else if (b == kNoInput) {
      x_.unary(operation.code, result, first);
    } else {
      with_operand(
          b, [&](const Operand& second) { x_.binary(operation.code, result, first, second); });
    }
    return result;
  }

  Assembler& x_;
  CodeTarget target_;
  const Block& block_;
  Registers registers_;
  const GeneralRegisters& bases_;
  GeneralRegisters cursors_;
};

}  // namespace

int emit_block(Assembler& assembler, const Block& block, const GeneralRegisters& bases) {
  return BlockEmitter(assembler, block, bases).run();
}

}  // namespace tenter::cpu::jit
