/* Sums, products and extremes along the rows or down the columns of a matrix. */
#ifndef RECURD_ENGINE_BACKEND_CPU_REDUCTIONS_H
#define RECURD_ENGINE_BACKEND_CPU_REDUCTIONS_H

#include "engine/backend/cpu/isa.h"
#include "engine/backend/cpu/lanes.h"

/* Along a row, so many floats are added one after another before doubles take over. */
#define LONGEST_CHAIN ((ptrdiff_t)16)

#define reduce_lines FOR_ISA(reduce_lines)
#define reduce_columns FOR_ISA(reduce_columns)

/* out[rows] = scale reduction(x[rows, length]). The output may begin where the input does. */
void reduce_lines(int reduction, float *out, const float *x, ptrdiff_t rows, ptrdiff_t length,
                  float scale);
/* out[columns] = scale reduction(x[rows, columns]), where the rows are `stride` apart. A column's
 * result does not depend on which others are reduced with it. */
void reduce_columns(int reduction, float *out, const float *x, ptrdiff_t rows, ptrdiff_t columns,
                    ptrdiff_t stride, float scale);

#endif
