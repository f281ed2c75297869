"""Shows the fibers of a program that uses fiber-bridge, live or from a core file.

    (gdb) source fibers.py
    (gdb) info fibers       every job that holds a stack
    (gdb) fiber bt ID       the backtrace of one
    (gdb) fiber stacks      all backtraces, equal ones grouped
    (gdb) fiber gcore FILE  a core file that has the stacks in it

It needs symbols but no debug info, and only reads the program's memory. It knows x86-64 and aarch64.
"""

import bisect
import collections
import os
import re
import struct

import gdb
import gdb.unwinder

TABLE = "fiber_bridge_table_0_1"  # Defined in src/diagnostics/gdb.rs.
JOB_START = "fiber_bridge::job::cell::poll"  # The frames below it are the worker's.
PAGE = 4096
MOST_READ = 1 << 20
# In a core file, gdb lists identities as threads too. Their ids lie above this.
MOST_KERNEL_TID = 1 << 22
NO_WORKER = 0xFFFF
MAX_FRAMES = 256
LISTED_IDS = 10

Registers = collections.namedtuple("Registers", "sp pc fp")
REGISTER_NAMES = {"x86-64": Registers("rsp", "rip", "rbp"), "aarch64": Registers("sp", "pc", "x29")}


def read(address, layout):
    layout = "=" + layout
    return struct.unpack(layout, gdb.selected_inferior().read_memory(address, struct.calcsize(layout)))


def word(address):
    return read(address, "Q")[0]


def text(address, length):
    return read(address, f"{min(length, 4096)}s")[0].decode(errors="replace")


def lines_at(address):
    return gdb.Value(address).cast(gdb.lookup_type("char").pointer()).string().splitlines()


class Table:
    """Where the library keeps things in this build."""

    def __init__(self):
        try:
            address = int(gdb.parse_and_eval(f"(unsigned long) &{TABLE}"))
        except gdb.error:
            raise gdb.GdbError(
                f"no symbol {TABLE}: the program is stripped, or does not use this version of fiber-bridge"
            ) from None
        (self.registry, kinds, reasons, self.parked_mask,
         self.idle, self.note, self.registers, self.top, self.size,
         self.state, self.id, self.kind, self.reason, self.worker, self.site, self.options,
         self.name, self.virtual_thread) = read(address, "18Q")
        self.kinds, self.reasons = lines_at(kinds), lines_at(reasons)

    def heads(self):
        """The address of each stack's head."""
        start, count = read(self.registry, "2Q")
        return read(start, f"{count}Q") if count else ()

    def stack(self, head):
        top = word(head + self.top)
        if not top:
            raise gdb.GdbError("this core file lacks the stacks: make it with `fiber gcore`, not `gcore`")
        return range(top - word(head + self.size), top)


class Fiber:
    """The job on one stack."""

    def __init__(self, table, head):
        self.table, self.job = table, word(head + table.note)
        self.id = word(self.job + table.id)
        self.registers = Registers(*read(head + table.registers, "3Q"))
        self.stack = table.stack(head)

    def thread(self):
        """The thread whose stack pointer is on this stack."""
        threads = gdb.selected_inferior().threads()
        for thread in (thread for thread in threads if thread.ptid[1] <= MOST_KERNEL_TID):
            thread.switch()
            if int(gdb.newest_frame().read_register("sp")) in self.stack:
                return thread
        return None

    def name(self):
        options = word(self.job + self.table.options)
        if thread := options and word(options + self.table.virtual_thread):
            return '"'.join((" ", text(thread, 16).rstrip("\0"), ""))
        arc, length = read(options + self.table.name, "2Q") if options else (0, 0)
        # An Arc's two counts come before its text.
        return f' "{text(arc + 16, length)}"' if arc else ""

    def site(self):
        file, length, line, column = read(word(self.job + self.table.site), "2Q2I")
        return f"{text(file, length)}:{line}:{column}"

    def state(self):
        table = self.table
        if not self.registers.sp:
            thread = self.thread()
            return f"running on thread {thread.num}" if thread else "running a nested fiber"
        (reason,), (worker,) = read(self.job + table.reason, "B"), read(self.job + table.worker, "H")
        parked = word(self.job + table.state) & table.parked_mask
        reason = table.reasons[reason]
        state = f"waiting for {reason}" if parked or reason == "resume" else "ready"
        return state if worker == NO_WORKER else f"{state} on worker {worker}"

    def __str__(self):
        kind = self.table.kinds[read(self.job + self.table.kind, "B")[0]]
        return f"{kind} {self.id}{self.name()} spawned at {self.site()}: {self.state()}"

    def backtrace(self):
        if self.registers.sp:
            return DETOUR.frames_from(self.registers)
        return tuple(map(describe, frames())) if self.thread() else ()


def fibers():
    table = Table()
    in_use = (
        head for head in table.heads()
        if table.stack(head) and not read(head + table.idle, "?")[0] and word(head + table.note)
    )
    return sorted((Fiber(table, head) for head in in_use), key=lambda fiber: fiber.id)


def frames():
    frame = gdb.newest_frame()
    for _ in range(MAX_FRAMES):
        if frame is None or frame.pc() == 0:
            return
        yield frame
        if function(frame).split("::<")[0] == JOB_START:
            return
        frame = frame.older()


def function(frame):
    """Its name, without the hashes of either of Rust's mangling schemes."""
    return re.sub(r"::h[0-9a-f]{16}\b.*|\[[0-9a-f]{8,16}\]", "", frame.name() or "??")


def describe(frame):
    place = frame.find_sal()
    source = f" at {place.symtab.filename}:{place.line}" if place.symtab else ""
    return f"{frame.pc():#x} in {function(frame)}{source}"


class FrameId:
    def __init__(self, sp, pc):
        self.sp, self.pc = sp, pc


class Detour(gdb.unwinder.Unwinder):
    """Makes a suspended fiber look like the caller of the thread's innermost frame.

    That is how gdb comes to walk its stack with no register being written, which a core file
    would not allow and a live process might not survive.
    """

    def __init__(self):
        super().__init__("fiber-bridge")
        self.target = None

    def __call__(self, pending):
        if self.target is None or pending.level() > self.real_level:
            return None
        names = REGISTER_NAMES["aarch64" if "aarch64" in pending.architecture().name() else "x86-64"]
        sp, pc = pending.read_register(names.sp), pending.read_register(names.pc)
        # The lowest address, or gdb would find that its caller's frame is inside it.
        unwound = pending.create_unwind_info(FrameId(gdb.Value(0).cast(sp.type), pc))
        for name, value in zip(names, self.target):
            unwound.add_saved_register(name, gdb.Value(value).cast(pending.read_register(name).type))
        return unwound

    def frames_from(self, registers):
        real = next(frame for frame in frames() if frame.type() != gdb.INLINE_FRAME)
        self.real_level, self.target = real.level(), registers
        gdb.invalidate_cached_frames()
        try:
            return tuple(describe(frame) for frame in frames() if frame.level() > self.real_level)
        finally:
            self.target = None
            gdb.invalidate_cached_frames()


DETOUR = Detour()
gdb.unwinder.register_unwinder(None, DETOUR, replace=True)


def print_frames(backtrace):
    for level, frame in enumerate(backtrace):
        print(f"#{level:<3}{frame}")


class Command(gdb.Command):
    """Runs `show` with C's expressions, and then puts the user's selections back."""

    def __init__(self, name):
        super().__init__(name, gdb.COMMAND_STACK)

    def invoke(self, argument, _from_tty):
        thread = gdb.selected_thread()
        if thread is None:
            raise gdb.GdbError("there is no process or core file")
        language, level = gdb.parameter("language"), gdb.selected_frame().level()
        gdb.execute("set language c", to_string=True)
        try:
            self.show(argument.strip())
        finally:
            gdb.execute(f"set language {language}", to_string=True)
            thread.switch()
            gdb.execute(f"select-frame level {level}", to_string=True)


class InfoFibers(Command):
    """List the fibers, and the tasks that are running or inside block_on."""

    def show(self, _argument):
        print("\n".join(map(str, fibers())) or "No fibers.")


class FiberBacktrace(Command):
    """Print the backtrace of a fiber.
Usage: fiber bt ID"""

    def show(self, argument):
        fiber = next((fiber for fiber in fibers() if str(fiber.id) == argument), None)
        if fiber is None:
            raise gdb.GdbError(f"no fiber has the id {argument!r}; `info fibers` lists them")
        print(fiber)
        print_frames(fiber.backtrace())


class FiberStacks(Command):
    """Print the backtraces of all fibers, equal ones once with their count."""

    def show(self, _argument):
        groups = collections.defaultdict(list)
        for fiber in fibers():
            groups[fiber.backtrace()].append(fiber)
        for backtrace, alike in sorted(groups.items(), key=lambda group: -len(group[1])):
            ids = " ".join(str(fiber.id) for fiber in alike[:LISTED_IDS])
            more = " ..." if len(alike) > LISTED_IDS else ""
            print(f"{len(alike)} with this stack: {ids}{more}\n{alike[0]}")
            print_frames(backtrace)
            print()


class FiberGcore(Command):
    """Save a core file. Plain `gcore` gives up on a mapping at its first guard region.
Usage: fiber gcore FILE"""

    def show(self, argument):
        if not argument:
            raise gdb.GdbError("usage: fiber gcore FILE")
        table, path = Table(), os.path.expanduser(argument)
        starts = sorted(table.stack(head).start for head in table.heads())
        gdb.execute(f"gcore {path}", to_string=True)
        with open(path, "r+b") as core:
            for offset, address, size in loaded_segments(core):
                if bisect.bisect(starts, address) < bisect.bisect(starts, address + size):
                    for start, contents in readable_parts(address, address + size):
                        core.seek(offset + start - address)
                        core.write(contents)
        print(f"Saved {path} with {len(starts)} stacks.")


def readable_parts(start, end):
    """The address and contents of all that lies between the guards in a range of pages."""
    try:
        if end - start <= MOST_READ:
            yield start, gdb.selected_inferior().read_memory(start, end - start)
            return
    except gdb.MemoryError:
        if end - start == PAGE:
            return
    middle = start + (end - start) // PAGE // 2 * PAGE
    yield from readable_parts(start, middle)
    yield from readable_parts(middle, end)


def loaded_segments(core):
    """The file offset, address and size of each PT_LOAD segment of a 64-bit ELF file."""
    table, entry_size, count = struct.unpack("=32xQ14xHH", core.read(58))
    core.seek(table)
    entries = [struct.unpack_from("=I4xQQ8xQ", core.read(entry_size)) for _ in range(count)]
    return [entry[1:] for entry in entries if entry[0] == 1]


class FiberPrefix(gdb.Command):
    """Look into the fibers of fiber-bridge."""

    def __init__(self):
        super().__init__("fiber", gdb.COMMAND_STACK, prefix=True)


FiberPrefix()
InfoFibers("info fibers")
FiberBacktrace("fiber bt")
FiberStacks("fiber stacks")
FiberGcore("fiber gcore")
