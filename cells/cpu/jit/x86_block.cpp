// The loops and the instructions of one block.
#include <numeric>
#include <utility>

#include "cells/cpu/jit/registers.h"
#include "cells/cpu/jit/x86_assembler.h"
#include "cells/ir/arithmetic.h"

namespace tenter::cpu::jit {
namespace {

using namespace Xbyak::util;  // NOLINT(*-build-using-namespace): the names of the registers.
using Xbyak::Operand;
using Xbyak::Xmm;
using Xbyak::Ymm;

// Further cursors stay on the stack, and pass through rax.
constexpr std::array kCursorRegisters{Operand::RCX, Operand::RDX, Operand::RBX, Operand::RSI,
                                      Operand::R8,  Operand::R9,  Operand::R10, Operand::R11,
                                      Operand::R12, Operand::R13};

// The instruction for the block's type of number.
#define TENTER_PACKED(name, ...) \
  (x_.is_double() ? x_.name##pd(__VA_ARGS__) : x_.name##ps(__VA_ARGS__))

// The stack holds a word for each loop and each cursor, and then the spilled vectors.
class BlockEmitter {
 public:
  BlockEmitter(Assembler& assembler, const Block& block)
      : x_(assembler), block_(block), registers_(block), cursors_(block.cursors.size()) {}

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
    return spill_offset(registers_.stack_places());
  }

 private:
  static Xbyak::Address counter(size_t loop) { return qword[rsp + (8 * loop)]; }
  Xbyak::Address stacked(size_t cursor) const { return counter(block_.trips.size() + cursor); }
  int spill_offset(int place) const {
    const auto words = std::ssize(block_.trips) + std::ssize(cursors_);
    return static_cast<int>(ir::round_up(8 * words, kVectorBytes)) + (place * kVectorBytes);
  }

  // The busiest get the registers.
  void start_cursors() {
    std::vector<int> uses(cursors_.size());
    for (const Operation& operation : block_.operations) {
      if (operation.reads_memory() || operation.code == Code::kStore)
        ++uses[operation.address.cursor];
    }
    std::vector<size_t> busiest(cursors_.size());
    std::iota(busiest.begin(), busiest.end(), 0);
    std::ranges::stable_sort(busiest, std::greater(), [&](size_t cursor) { return uses[cursor]; });
    for (size_t rank = 0; const size_t cursor : busiest) {
      if (rank < kCursorRegisters.size()) cursors_[cursor].emplace(kCursorRegisters[rank++]);
      x_.mov(cursors_[cursor].value_or(rax),
             qword[rdi + (block_.cursors[cursor].base * sizeof(Pointer))]);
      if (!cursors_[cursor]) x_.mov(stacked(cursor), rax);
    }
  }

  void move_cursors(size_t loop) {
    for (size_t cursor = 0; cursor < cursors_.size(); ++cursor) {
      const auto& strides = block_.cursors[cursor].strides;
      const int moved_inside = loop == 0 ? 0 : strides[loop - 1] * block_.trips[loop - 1];
      const int bytes = (strides[loop] - moved_inside) * x_.element_bytes();
      if (bytes == 0) continue;
      cursors_[cursor] ? x_.add(*cursors_[cursor], bytes) : x_.add(stacked(cursor), bytes);
    }
  }

  // It holds until the next call.
  Xbyak::Address memory_at(Address address) {
    const auto& cursor = cursors_[address.cursor];
    if (!cursor) x_.mov(rax, stacked(address.cursor));
    return ptr[cursor.value_or(rax) + (int64_t{address.offset} * x_.element_bytes())];
  }

  // Of a value that is in no register.
  Xbyak::Address memory_of(int value) {
    if (const auto place = registers_.on_stack(value)) return ptr[rsp + spill_offset(*place)];
    const Operation& source = block_.operations[value];
    return source.code == Code::kConstant ? x_.address_of(source) : memory_at(source.address);
  }

  bool is_broadcast(int value) const { return block_.operations[value].code == Code::kBroadcast; }

  Ymm free_register() {
    return Ymm(registers_.take(
        [&](int from, int to) { x_.vmovaps(ptr[rsp + spill_offset(to)], Ymm(from)); }));
  }

  void copy(const Ymm& to, int value) {
    if (const auto from = registers_.find(value)) return x_.vmovaps(to, Ymm(*from));
    if (!is_broadcast(value)) return x_.vmovups(to, memory_of(value));
    x_.is_double() ? x_.vbroadcastsd(to, memory_of(value)) : x_.vbroadcastss(to, memory_of(value));
  }

  Ymm in_register(int value) {
    if (!registers_.find(value)) {
      const Ymm to = free_register();
      copy(to, value);
      registers_.assign(value, to.getIdx());
    }
    return Ymm(*registers_.find(value));
  }

  // Loads what an instruction cannot read from memory, or had better not.
  void load_if_due(int value) {
    if (is_broadcast(value) || registers_.is_worth_loading(value)) in_register(value);
  }

  // The register of an input that dies now, or else a free one.
  Ymm result_register(const Operation& operation) {
    for (const int input : operation.in) {
      if (input != kNoInput && is_reusable(input)) return Ymm(*registers_.find(input));
    }
    return free_register();
  }
  bool is_reusable(int value) const {
    return registers_.find(value) && registers_.is_last_use(value);
  }

  // Calls emit(operand) with the value's register, or else its memory.
  void with_operand(int value, const auto& emit) {
    const auto index = registers_.find(value);
    index ? emit(Ymm(*index)) : emit(memory_of(value));
  }

  void emit(int id) {
    const Operation& operation = block_.operations[id];
    if (operation.code == Code::kStore) {
      store(operation);
      return registers_.advance();
    }
    const Ymm result = operation.code == Code::kFma ? fma(operation) : compute(operation);
    registers_.advance();
    registers_.assign(id, result.getIdx());
  }

  // A part of a vector goes in pieces, since a masked store is slow on some processors.
  void store(const Operation& operation) {
    Ymm from = in_register(operation.in[0]);
    if (operation.lanes == x_.lanes()) return x_.vmovups(memory_at(operation.address), from);
    const Ymm rest = free_register();
    Address address = operation.address;
    for (int bytes = operation.lanes * x_.element_bytes(); bytes > 0; from = rest) {
      const auto piece = static_cast<int>(std::bit_floor(static_cast<unsigned>(bytes)));
      const Xmm low(from.getIdx());
      if (piece == 16) x_.vmovups(memory_at(address), low);
      if (piece == 8) x_.vmovsd(memory_at(address), low);
      if (piece == 4) x_.vmovss(memory_at(address), low);
      bytes -= piece;
      address = address.shifted(piece / x_.element_bytes());
      if (bytes == 0) return;
      const Xmm next(rest.getIdx());
      piece == 16 ? x_.vextractf128(next, from, 1) : x_.vmovhlps(next, low, low);
    }
  }

  // The instruction overwrites one of its inputs, and may read one of the others from memory.
  Ymm fma(const Operation& operation) {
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
    const Ymm second = in_register(held);
    const bool reuses = is_reusable(overwritten);
    const Ymm result = reuses ? Ymm(*registers_.find(overwritten)) : free_register();
    if (!reuses) copy(result, overwritten);
    with_operand(b, [&](const Operand& third) {
      if (overwrites_addend) return TENTER_PACKED(vfmadd231, result, second, third);
      swaps ? TENTER_PACKED(vfmadd213, result, second, third)
            : TENTER_PACKED(vfmadd132, result, second, third);
    });
    return result;
  }

  Ymm compute(const Operation& operation) {
    auto [a, b, c] = operation.in;
    switch (operation.code) {
      case Code::kCopy: {
        const Ymm result = result_register(operation);
        if (!is_reusable(a)) copy(result, a);
        return result;
      }
      case Code::kSelect: {
        const Ymm mask = in_register(a);
        const Ymm no = in_register(c);
        load_if_due(b);
        const Ymm result = result_register(operation);
        with_operand(b, [&](const Operand& yes) { TENTER_PACKED(vblendv, result, no, yes, mask); });
        return result;
      }
      case Code::kAdd:
      case Code::kMultiply:
      case Code::kAnd:
      case Code::kEqual:
        if (is_broadcast(b) || (registers_.find(b) && !registers_.find(a))) std::swap(a, b);
        break;
      default:
        break;
    }
    const Ymm first = in_register(a);
    if (b != kNoInput) load_if_due(b);
    const Ymm result = result_register(operation);
    if (b == kNoInput) {
      unary(operation, result, first);
    } else {
      with_operand(b,
                   [&](const Operand& second) { binary(operation.code, result, first, second); });
    }
    return result;
  }

  void unary(const Operation& operation, const Ymm& result, const Ymm& a) {
    // The immediates of vround: the direction, and no exception for an inexact result.
    switch (operation.code) {
      case Code::kLoadFirst:
        return TENTER_PACKED(vmaskmov, result, a, memory_at(operation.address));
      case Code::kRoot:
        return TENTER_PACKED(vsqrt, result, a);
      case Code::kRound:
        return TENTER_PACKED(vround, result, a, 8);
      case Code::kFloor:
        return TENTER_PACKED(vround, result, a, 9);
      case Code::kTrunc:
        return TENTER_PACKED(vround, result, a, 11);
      case Code::kShiftFromExponent:
        return x_.is_double() ? x_.vpsrlq(result, a, 52) : x_.vpsrld(result, a, 23);
      default:
        return x_.is_double() ? x_.vpsllq(result, a, 52) : x_.vpslld(result, a, 23);
    }
  }

  void binary(Code code, const Ymm& result, const Ymm& a, const Operand& b) {
    switch (code) {
      case Code::kAdd:
        return TENTER_PACKED(vadd, result, a, b);
      case Code::kSubtract:
        return TENTER_PACKED(vsub, result, a, b);
      case Code::kMultiply:
        return TENTER_PACKED(vmul, result, a, b);
      case Code::kDivide:
        return TENTER_PACKED(vdiv, result, a, b);
      case Code::kMin:
        return TENTER_PACKED(vmin, result, a, b);
      case Code::kMax:
        return TENTER_PACKED(vmax, result, a, b);
      case Code::kAnd:
        return TENTER_PACKED(vand, result, a, b);
      case Code::kAndNot:
        return TENTER_PACKED(vandn, result, a, b);
      case Code::kOr:
        return TENTER_PACKED(vor, result, a, b);
      case Code::kEqual:
        return TENTER_PACKED(vcmpeq, result, a, b);
      case Code::kLess:
        return TENTER_PACKED(vcmplt_oq, result, a, b);
      case Code::kLessOrEqual:
        return TENTER_PACKED(vcmple_oq, result, a, b);
      case Code::kInterleaveLower:
        return TENTER_PACKED(vunpckl, result, a, b);
      case Code::kInterleaveUpper:
        return TENTER_PACKED(vunpckh, result, a, b);
      default:
        return x_.vperm2f128(result, a, b, code == Code::kLowerHalves ? 0x20 : 0x31);
    }
  }

  Assembler& x_;
  const Block& block_;
  Registers registers_;
  std::vector<std::optional<Xbyak::Reg64>> cursors_;
};

#undef TENTER_PACKED

}  // namespace

int emit_block(Assembler& assembler, const Block& block) {
  return BlockEmitter(assembler, block).run();
}

}  // namespace tenter::cpu::jit
