/* All of dimfuse. A host takes as much as it needs:
 *
 *   shapes     dim.h, shape.h     symbolic sizes and proofs, for the host's own IR
 *   planning   graph.h, fusion.h  a graph in, groups and verdicts out; formats.h reads and writes files
 *   code       code.h             CUDA text, arguments and geometry, for the host to compile and launch
 *   execution  runtime.h          a compiled plan, called on the host's own memory and stream
 *   shipping   saved.h            a graph with its kernels in one file, which runs with no compiler
 *
 * context.h has the conventions that all of them follow. */
#ifndef DIMFUSE_DIMFUSE_H
#define DIMFUSE_DIMFUSE_H

#include <dimfuse/code.h>
#include <dimfuse/context.h>
#include <dimfuse/dim.h>
#include <dimfuse/formats.h>
#include <dimfuse/fusion.h>
#include <dimfuse/graph.h>
#include <dimfuse/runtime.h>
#include <dimfuse/saved.h>
#include <dimfuse/shape.h>

#endif
