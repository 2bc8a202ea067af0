// The calling convention, and the loops over steps and rows.
#include <algorithm>
#include <array>
#include <cstddef>

#include "cells/cpu/jit/assemble.h"
#include "cells/cpu/jit/lookahead.h"
#include "cells/cpu/jit/x86_block.h"
#include "cells/ir/arithmetic.h"

namespace tenter::cpu::jit {
namespace {

using namespace Xbyak::util;  // NOLINT(*-build-using-namespace): the names of the registers.

constexpr int kPageBytes = 4096;

Xbyak::Address pointer_field(size_t base, size_t field = offsetof(Pointer, data)) {
  return qword[rdi + (base * sizeof(Pointer)) + field];
}

void move_bases(Assembler& x, const Routine& routine, const GeneralRegisters& bases,
                size_t distance) {
  for (size_t i = 0; i < bases.size(); ++i) {
    if (!routine.bases[i].moves()) continue;
    if (bases[i]) {
      x.add(*bases[i], pointer_field(i, distance));
    } else {
      x.mov(rax, pointer_field(i, distance));
      x.add(pointer_field(i), rax);
    }
  }
}

// Of the next step's first row. To ask for memory beyond the last step does no harm.
void fetch_ahead(Assembler& x, const Routine& routine, const GeneralRegisters& bases,
                 const Xbyak::Reg64& rows) {
  const auto lines = lines_to_fetch_ahead(routine, x.target().element_bytes);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (lines[i].empty()) continue;
    x.mov(rax, rows);
    x.imul(rax, pointer_field(i, offsetof(Pointer, bytes_after_row)));
    x.add(rax, pointer_field(i, offsetof(Pointer, bytes_after_step)));
    bases[i] ? x.add(rax, *bases[i]) : x.add(rax, pointer_field(i));
    for (const int offset : lines[i]) x.prefetcht1(ptr[rax + offset]);
  }
}

// Returns the offset of its entry, which comes last because the size of the frame must be known.
size_t emit_routine(Assembler& x, const Routine& routine) {
  const std::array saved{rbx, r12, r13, r14, r15};
  const Xbyak::Address rows = qword[rbp - (8 * (saved.size() + 1))];
  const Xbyak::Reg64 rows_left = r14;
  const Xbyak::Reg64 steps_left = r15;
  const GeneralRegisters bases = registers_of_bases(routine);

  Xbyak::Label step;
  Xbyak::Label row;
  x.align(16);
  x.L(step);
  x.mov(rows_left, rows);
  fetch_ahead(x, routine, bases, rows_left);
  x.L(row);
  int frame_bytes = 0;
  for (const Block& block : routine.blocks)
    frame_bytes = std::max(frame_bytes, emit_block(x, block, bases));
  move_bases(x, routine, bases, offsetof(Pointer, bytes_after_row));
  x.dec(rows_left);
  x.jnz(row, Assembler::T_NEAR);
  move_bases(x, routine, bases, offsetof(Pointer, bytes_after_step));
  x.dec(steps_left);
  x.jnz(step, Assembler::T_NEAR);
  for (size_t i = 0; i < bases.size(); ++i) {
    if (bases[i] && routine.bases[i].moves()) x.mov(pointer_field(i), *bases[i]);
  }
  for (size_t i = 0; i < saved.size(); ++i) x.mov(saved[i], qword[rbp - (8 * (i + 1))]);
  x.vzeroupper();
  x.leave();
  x.ret();

  const size_t entry = x.getSize();
  x.endbr64();
  x.push(rbp);
  x.mov(rbp, rsp);
  for (const Xbyak::Reg64& each : saved) x.push(each);
  x.push(rsi);
  x.mov(steps_left, rdx);
  for (size_t i = 0; i < bases.size(); ++i) {
    if (bases[i]) x.mov(*bases[i], pointer_field(i));
  }
  x.sub(rsp, frame_bytes);
  x.and_(rsp, -x.target().vector_bytes);
  x.jmp(step, Assembler::T_NEAR);
  return entry;
}

}  // namespace

std::optional<MachineCode> assemble(std::span<const Routine> routines, CodeTarget target) {
  const auto assembler = std::make_shared<Assembler>(target);
  std::vector<size_t> offsets;
  for (const Routine& routine : routines) offsets.push_back(emit_routine(*assembler, routine));
  try {
    assembler->finish();
  } catch (const Xbyak::Error& error) {
    if (error == Xbyak::ERR_CANT_PROTECT) return std::nullopt;
    throw;
  }
  // The last page stands for the assembler's labels.
  MachineCode code{assembler,
                   sizeof(Assembler) + ir::round_up(assembler->getSize(), kPageBytes) + kPageBytes};
  for (const size_t offset : offsets)
    code.entries.push_back(reinterpret_cast<Entry>(assembler->getCode<char*>() + offset));
  return code;
}

}  // namespace tenter::cpu::jit
