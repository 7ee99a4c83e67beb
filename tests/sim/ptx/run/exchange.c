// What the lanes of a warp tell each other. A "converge" before each has gathered its members.
#include "tests/sim/ptx/run/lanewise.h"

// The outputs are the value, and whether its lane was in range. The inputs are the value, b, and
// the segment mask over the clamp.
#define SHUFFLE(mode, source, in_range)                                                            \
    OPERATION(shuffle_##mode, "shuffle." #mode) {                                                  \
        const uint32_t *values = lanes32(warp, op, 2);                                             \
        uint32_t sources[LANES], results[LANES], valid[LANES];                                     \
        EACH_LANE (i) {                                                                            \
            uint32_t bounds = lanes32(warp, op, 4)[i];                                             \
            int lane = (int)i, b = (int)(lanes32(warp, op, 3)[i] & 31);                            \
            int segment = (int)(bounds >> 8 & 31), first = lane & segment;                         \
            int limit = first | ((int)(bounds & 31) & ~segment), from = source;                    \
            valid[i] = (in_range) ? UINT32_MAX : 0;                                                \
            sources[i] = (uint32_t)((in_range) ? from : lane);                                     \
        }                                                                                          \
        EACH_LANE (i)                                                                              \
            results[i] = values[sources[i]];                                                       \
        store32(warp, op, 0, results);                                                             \
        store32(warp, op, 1, valid);                                                               \
        return op + 1;                                                                             \
    }
SHUFFLE(up, lane - b, from >= limit)
SHUFFLE(down, lane + b, from <= limit)
SHUFFLE(bfly, lane ^ b, from <= limit)
SHUFFLE(idx, first | (b & ~segment), from <= limit)

// The inputs are the predicate and each lane's members.
#define VOTE(mode, R, expression)                                                                  \
    OPERATION(vote_##mode, "vote." #mode) {                                                        \
        uint32_t all_votes = lanes_where(warp, lanes32(warp, op, 1)), results[LANES];              \
        EACH_LANE (i) {                                                                            \
            uint32_t members = lanes32(warp, op, 2)[i] & warp->active,                             \
                     votes = all_votes & members;                                                  \
            results[i] = put_##R(expression, 0);                                                   \
        }                                                                                          \
        store32(warp, op, 0, results);                                                             \
        return op + 1;                                                                             \
    }
VOTE(ballot, u32, votes)
VOTE(all, pred, votes == members)
VOTE(any, pred, votes != 0)
VOTE(uni, pred, votes == 0 || votes == members)

// Each lane folds its members' values into `total`. The inputs are the value and the members.
#define REDUCTION(function, name, T, start, expression)                                            \
    OPERATION(reduce_##function, name) {                                                           \
        uint32_t results[LANES] = {0};                                                             \
        EACH_LANE_OF (i, warp->active) {                                                           \
            uint32_t total = (uint32_t)(start);                                                    \
            EACH_LANE_OF (member, lanes32(warp, op, 2)[i] & warp->active) {                        \
                T value = take_##T(warp, op, 1, member, 0);                                        \
                total = (uint32_t)(expression);                                                    \
            }                                                                                      \
            results[i] = total;                                                                    \
        }                                                                                          \
        store32(warp, op, 0, results);                                                             \
        return op + 1;                                                                             \
    }
REDUCTION(add, "reduce.add.i32", u32, 0, total + value)
REDUCTION(and, "reduce.and.i32", u32, UINT32_MAX, (total & value))
REDUCTION(or, "reduce.or.i32", u32, 0, total | value)
REDUCTION(xor, "reduce.xor.i32", u32, 0, total ^ value)
REDUCTION(min_u32, "reduce.min.u32", u32, UINT32_MAX, value < total ? value : total)
REDUCTION(max_u32, "reduce.max.u32", u32, 0, value > total ? value : total)
REDUCTION(min_s32, "reduce.min.s32", s32, INT32_MAX, value < (s32)total ? value : (s32)total)
REDUCTION(max_s32, "reduce.max.s32", s32, INT32_MIN, value > (s32)total ? value : (s32)total)
REDUCTION(match32, "match.any.i32", u32, 0,
          total | (u32)(value == lanes32(warp, op, 1)[i]) << member)
REDUCTION(match64, "match.any.i64", u64, 0,
          total | (u32)(value == lanes64(warp, op, 1)[i]) << member)

INSTRUCTION(active_mask, "activemask.i32", "t", false) {
    uint32_t results[LANES];
    EACH_LANE (i)
        results[i] = warp->active;
    store32(warp, op, 0, results);
    return op + 1;
}
