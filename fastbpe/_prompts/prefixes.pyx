"""A radix tree of texts, with their ids.

A mark (known, count) says that all texts that share their first `known` characters share their first `count`
ids. A node holds a slice of text, the marks that become known in it, and the ids from the mark before those
to the last of them. Splitting or pruning never changes the ids on the way from the root to a node, so they
can be read without the lock that guards the tree.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GET_LENGTH, PyUnicode_KIND
from libc.stdint cimport uint8_t, uint16_t, uint32_t
from libc.string cimport memcmp, memcpy

from fastbpe._core.texts cimport make_ready

cdef enum:
    # The most characters in a node. This bounds what a split copies, and what one emoji makes 4 bytes wide.
    NODE_CHARACTERS = 8192
    BLOCK = 256  # characters compared without a branch
    NODE_BYTES = 512  # a node, the headers of its contents, and its share of a dict

cdef struct Mark:
    Py_ssize_t known
    Py_ssize_t count

ctypedef fused Narrow:
    uint8_t
    uint16_t
    uint32_t

ctypedef fused Wide:
    uint8_t
    uint16_t
    uint32_t


cdef inline bint blocks_differ(const Narrow* a, const Wide* b) noexcept nogil:
    cdef Wide bits = 0
    cdef int i
    for i in range(BLOCK):
        bits |= <Wide>a[i] ^ b[i]
    return bits != 0


cdef Py_ssize_t agreeing(const Narrow* a, const Wide* b, Py_ssize_t size) noexcept nogil:
    """The length of the common prefix."""
    cdef Py_ssize_t i = 0
    if sizeof(Narrow) == sizeof(Wide) and not memcmp(a, b, size * sizeof(Wide)):
        return size
    while i + BLOCK <= size and not blocks_differ(a + i, b + i):
        i += BLOCK
    if i < size < i + BLOCK and i and not blocks_differ(a + size - BLOCK, b + size - BLOCK):
        return size
    while i < size and a[i] == b[i]:
        i += 1
    return i


cdef inline Py_ssize_t common_characters(str part, str text, Py_ssize_t start) noexcept:
    cdef Py_ssize_t size = min(PyUnicode_GET_LENGTH(part), PyUnicode_GET_LENGTH(text) - start)
    cdef int narrow = PyUnicode_KIND(part), wide = PyUnicode_KIND(text)
    cdef const void* a = PyUnicode_DATA(part)
    cdef const void* b = <const char*>PyUnicode_DATA(text) + start * wide
    if narrow > wide:
        a, b, narrow, wide = b, a, wide, narrow
    if wide == 1:
        return agreeing(<const uint8_t*>a, <const uint8_t*>b, size)
    if wide == 2:
        if narrow == 1:
            return agreeing(<const uint8_t*>a, <const uint16_t*>b, size)
        return agreeing(<const uint16_t*>a, <const uint16_t*>b, size)
    if narrow == 1:
        return agreeing(<const uint8_t*>a, <const uint32_t*>b, size)
    if narrow == 2:
        return agreeing(<const uint16_t*>a, <const uint32_t*>b, size)
    return agreeing(<const uint32_t*>a, <const uint32_t*>b, size)


def common_bytes(bytes a not None, bytes b not None):
    return agreeing(<const uint8_t*>a, <const uint8_t*>b, min(len(a), len(b)))


@cython.trashcan(True)
cdef class Run:
    cdef readonly Run parent
    cdef readonly Py_ssize_t start
    cdef readonly bytes ids

    def __cinit__(self):
        self.ids = b""

    def __init__(self, Run parent, size_t start, bytes ids not None):
        self.parent, self.start, self.ids = parent, start, ids

    cdef inline Py_ssize_t stop(self) noexcept:
        return self.start + PyBytes_GET_SIZE(self.ids) // 4

    @property
    def count(self):
        return self.stop()

    def read(self, uint32_t[::1] out, Py_ssize_t count):
        cdef PyObject* run = <PyObject*>self
        if count > out.shape[0]:
            raise ValueError(f"no room for {count} ids")
        while count > 0:
            if run == <PyObject*>None or count > (<Run>run).stop():
                raise ValueError(f"the run does not reach {count} ids")
            if count > (<Run>run).start:
                memcpy(
                    &out[(<Run>run).start], PyBytes_AS_STRING((<Run>run).ids), 4 * (count - (<Run>run).start)
                )
                count = (<Run>run).start
            run = <PyObject*>(<Run>run).parent


@cython.final
@cython.trashcan(True)
cdef class Node(Run):
    cdef str text
    cdef bytes marks
    cdef readonly Py_ssize_t end
    cdef Py_ssize_t known_before  # of the last mark above this node
    cdef Node child  # the first, which a conversation's walk finds without a look-up
    cdef dict siblings  # the other children, by first character; None until needed
    cdef readonly bint pruned
    cdef public object prompt
    cdef public dict scoped

    def __cinit__(self):
        self.text, self.marks = "", b""

    @property
    def childless(self):
        return self.child is None and not self.siblings

    cdef Py_ssize_t size(self) noexcept:
        cdef Py_ssize_t text = PyUnicode_GET_LENGTH(self.text) * PyUnicode_KIND(self.text)
        return NODE_BYTES + text + PyBytes_GET_SIZE(self.ids) + PyBytes_GET_SIZE(self.marks)

    cdef Py_ssize_t marks_within(self, Py_ssize_t known) noexcept:
        cdef const Mark* marks = <const Mark*>PyBytes_AS_STRING(self.marks)
        cdef Py_ssize_t count = PyBytes_GET_SIZE(self.marks) // sizeof(Mark)
        while count and marks[count - 1].known > known:
            count -= 1
        return count

    cdef Mark last_mark(self, Py_ssize_t known) noexcept:
        cdef Py_ssize_t count = self.marks_within(known)
        if count:
            return (<const Mark*>PyBytes_AS_STRING(self.marks))[count - 1]
        return Mark(self.known_before, self.stop() if self.parent is None else self.start)

    cdef Node descend(self, str text, Py_ssize_t* matched):
        """The last node that the text enters, going on from this one, which it matches in full."""
        cdef Node node = self, child
        cdef Py_ssize_t size = len(text)
        make_ready(text)
        matched[0] = node.end
        while matched[0] == node.end < size:
            child = node.child
            if child is None or child.text[0] != text[node.end]:
                child = node.siblings.get(text[node.end]) if node.siblings else None
                if child is None:
                    break
            matched[0] += common_characters(child.text, text, node.end)
            node = child
        return node

    cdef int adopt(self, Node child) except -1:
        if self.child is None:
            self.child = child
        elif self.siblings is None:
            self.siblings = {child.text[0]: child}
        else:
            self.siblings[child.text[0]] = child
        return 0

    cdef int disown(self, Node child) except -1:
        if self.child is child:
            self.child = None
        else:
            del self.siblings[child.text[0]]
            self.siblings = self.siblings or None
        return 0

    cdef Node split(self, Py_ssize_t at):
        """Moves what comes before `at` to a new parent. Nothing changes until all is allocated."""
        cdef Node upper = Node.__new__(Node), parent = self.parent
        cdef Mark mark = self.last_mark(at)
        cdef Py_ssize_t characters = len(self.text) - (self.end - at), ids = 4 * (mark.count - self.start)
        cdef Py_ssize_t marks = self.marks_within(at) * sizeof(Mark)
        upper.text, upper.ids, upper.marks = self.text[:characters], self.ids[:ids], self.marks[:marks]
        upper.parent, upper.start, upper.end, upper.known_before = parent, self.start, at, self.known_before
        rest = self.text[characters:], self.ids[ids:], self.marks[marks:]
        if parent.child is self:
            parent.child = upper
        else:
            parent.siblings[upper.text[0]] = upper
        self.text, self.ids, self.marks = rest
        self.parent, self.start, self.known_before, upper.child = upper, mark.count, mark.known, self
        return upper

    def holding(self, scope):
        cdef Node node = self
        while node is not None and (node.scoped is None or scope not in node.scoped):
            node = node.parent
        return node


@cython.final
cdef class Tree:
    cdef readonly Node root
    cdef readonly Py_ssize_t size

    def __cinit__(self, bytes first_ids not None):
        self.root = Node(None, 0, first_ids)
        self.size = self.root.size()

    def find(self, str text not None):
        cdef Py_ssize_t matched
        cdef Node node = self.root.descend(text, &matched)
        cdef Mark mark = node.last_mark(matched)
        return node, node if matched == node.end else node.parent, mark.known, mark.count

    def add(self, Node node not None, str text not None, const uint32_t[::1] ids, list marks not None):
        cdef Py_ssize_t matched, taken = 0
        cdef Node child
        cdef Mark mark
        cdef bytearray held
        node = (self.root if node.pruned else node).descend(text, &matched)
        if matched < node.end:
            child, before = node, node.size()
            node = child.split(matched)
            self.size += node.size() + child.size() - before
        while node.end < len(text):
            child, mark, held = Node.__new__(Node), node.last_mark(node.end), bytearray()
            child.parent, child.start, child.known_before = node, mark.count, mark.known
            child.end = min(len(text), node.end + NODE_CHARACTERS)
            while taken < len(marks) and marks[taken][0] <= child.end:
                if marks[taken][0] > node.end:
                    mark.known, mark.count = marks[taken]
                    held += (<const char*>&mark)[: sizeof(Mark)]
                taken += 1
            if not child.start <= mark.count <= ids.shape[0]:
                raise ValueError(f"a mark at id {mark.count} is out of order")
            child.text, child.marks = text[node.end : child.end], bytes(held)
            child.ids = (<const char*>&ids[child.start])[: 4 * (mark.count - child.start)]
            node.adopt(child)
            self.size += child.size()
            node = child
        return node

    def prune(self, Node node):
        while node is not None and node.childless and not (node.pruned or node.scoped or node.prompt):
            if node.parent is not None:
                (<Node>node.parent).disown(node)
            node.pruned = True
            self.size -= node.size()
            node = node.parent
