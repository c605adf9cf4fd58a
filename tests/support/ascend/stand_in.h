/* What the parts of the stand-in for AscendCL share. Its state is not locked: one call at a time. */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* AscendCL's own checks give 100xxx, the runtime's below it 107xxx, and the graph engine's 145xxx. */
enum { INVALID = 100000, RUNTIME_INVALID = 107000, NO_CONTEXT = 107002, OTHER_CONTEXT = 107004, NO_MODEL = 145003 };
enum kind { CONTEXT = 1, MEMORY, MODEL, DESC, DATASET, BUFFER, TENSOR, AIPP, PROFILE, PROFILE_CONFIG };
enum need { NOTHING, INITIALISED, IN_CONTEXT };

/* Records the call. Returns the code of an injected failure or of a call out of order, or else 0. */
int enter(const char *function, enum need need);
/* A failure that a correct caller may meet. */
int refuse(int code, const char *message);
/* A failure that only a faulty caller meets. */
int violate(int code, const char *function, const char *rule);
void *hold(enum kind kind, void *handle);
int holds(enum kind kind, const void *handle);
int count_held(enum kind kind);
void drop(const void *handle);
void *current_context(void);
int current_device(void);
/* How many runs have begun. */
extern int executions;
void *allocate(size_t size);
/* The bytes behind a device address, or NULL unless `size` of them were allocated. */
void *behind(const void *address, size_t size);
const char *in_root(const char *name);

#define ENTER(need) do { int code = enter(__func__, need); if (code) return code; } while (0)
#define ENTER_OR(value) do { if (enter(__func__, INITIALISED)) return value; } while (0)
#define REQUIRE_AS(code, rule) do { if (!(rule)) return violate(code, __func__, #rule); } while (0)
#define REQUIRE(rule) REQUIRE_AS(INVALID, rule)
#define REQUIRE_OR(value, rule) do { if (!(rule)) return violate(INVALID, __func__, #rule), value; } while (0)
/* A release that is told to fail takes effect all the same: the caller can do no more than ask. */
#define RELEASE(need, kind, handle) int code = enter(__func__, need); REQUIRE(holds(kind, handle)); drop(handle)
