/* A strict stand-in for librknnrt.so. See __init__.py. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FAILED = -1, BAD_PARAMETER = -5, BAD_MODEL = -6, BAD_CONTEXT = -7, BAD_INPUT = -8, BAD_OUTPUT = -9, OTHER_CHIP = -13 };
enum { FLOAT32, FLOAT16, INT8, INT32 = 6, INT64 = 8, BOOL };
enum { NCHW, NHWC, UNDEFINED = 3 };
enum { LOADED, FILLED, COMPUTED, FETCHED };
enum { COLLECT_TIMES = 8, MAX_TENSORS = 16, MAX_CONTEXTS = 256, FIRST_HANDLE = 4096 };

typedef struct {
  uint32_t index, rank, sizes[16];
  char name[256];
  uint32_t count, bytes;
  int layout, type, quantization;
  int8_t fraction_bits;
  int32_t zero_point;
  float scale;
  uint32_t width_stride, strided_bytes;
  uint8_t unconverted;
  uint32_t height_stride;
} Attributes;
typedef struct { uint32_t index; void *data; uint32_t bytes; uint8_t unconverted; int type, layout; } Input;
typedef struct { uint8_t as_float, preallocated; uint32_t index; void *data; uint32_t bytes; } Output;
typedef struct { char *text; uint64_t length; } Text;

/* Shapes and values are kept in the source model's order of axes. */
typedef struct {
  int alive, busy, state, original, flags, inputs, total;
  Attributes tensors[MAX_TENSORS];
  double *values[MAX_TENSORS];
} Context;

const char BANNER[] = "librknnrt version: 2.5.0-stand-in (no NPU)";
static char TABLE[] =
    "      Network Layer Information Table\n"
    "ID OpType         DataType Target InputShape OutputShape Cycles(DDR/NPU/Total) Time(us) MacUsage(%) RW(KB) FullName\n"
    "-----------------------------------------------------------------------------------------------------------------\n"
    "1  InputOperator  FLOAT16  CPU    \\          (1,4)       0/0/0                 5                    0      InputOperator:x\n"
    "2  Relu           FLOAT16  NPU    (1,4)      (1,4)       1/2/3                 30       1.0/0.0/0.0 2      Relu:/head/Relu\n"
    "3  OutputOperator FLOAT16  CPU    (1,4)      \\           0/0/0                 15                   2\n"
    "Total Operator Elapsed Per Frame Time(us): 50\n";
static const int WIDTHS[] = {4, 2, 1, 1, 2, 2, 4, 4, 8, 1};
static Context contexts[MAX_CONTEXTS];
static int made;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static FILE *own_file(const char *name, const char *mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("RKNN_STAND_IN"), name);
  return fopen(path, mode);
}

static void record(const char *format, ...) {
  FILE *file = own_file("record", "a");
  va_list arguments;
  va_start(arguments, format);
  vfprintf(file, format, arguments);
  va_end(arguments);
  fputc('\n', file);
  fclose(file);
}

/* Reads "WORD NUMBER" from one of the stand-in's files. Returns the number if the word is `wanted`. */
static int setting(const char *name, const char *wanted) {
  char word[64] = "";
  int number = 0;
  FILE *file = own_file(name, "r");
  if (!file) return 0;
  if (fscanf(file, "%63s %d", word, &number) != 2 || (wanted && strcmp(word, wanted))) number = 0;
  fclose(file);
  return number;
}

#define REQUIRE(condition, code) \
  if (!(condition)) return record("violation %s: %s", __func__, #condition), code
#define FAIL_IF_ASKED() \
  if (setting("fault", __func__)) return setting("fault", __func__)
static void leave(Context **context) { __atomic_store_n(&(*context)->busy, 0, __ATOMIC_SEQ_CST); }
#define ENTER(handle) \
  REQUIRE(handle >= FIRST_HANDLE && handle < FIRST_HANDLE + made && contexts[handle - FIRST_HANDLE].alive, BAD_CONTEXT); \
  REQUIRE(!__atomic_exchange_n(&contexts[handle - FIRST_HANDLE].busy, 1, __ATOMIC_SEQ_CST), BAD_CONTEXT); \
  Context *context __attribute__((cleanup(leave))) = &contexts[handle - FIRST_HANDLE]

static char *after(char *text, const char *mark) { return strstr(text, mark) + strlen(mark); }

static int type_of(const char *stated, const char *on_npu) {
  if (!strncmp(stated, "int64", 5)) return INT64;
  if (!strncmp(stated, "int32", 5)) return INT32;
  if (!strncmp(stated, "bool", 4)) return BOOL;
  return *on_npu == '"' ? FLOAT16 : INT8;
}

static int parse(Context *context, char *file, size_t size) {
  if (size < 72 || memcmp(file, "RKNN", 4)) return BAD_MODEL;
  char *summary = file + 72 + *(uint64_t *)(file + 16), *facts = memmem(file, size, "{'attrs'", 8), word[300];
  sscanf(after(summary, "\"target_platform\":[\""), "%63[^\"]", word);
  if (!setting("chip", word)) return OTHER_CHIP;
  context->inputs = atoi(after(summary, "\"input_num\":"));
  for (char *next = after(summary, "\"norm_tensor\":["); strstr(next, "\"vx_type\""); context->total++) {
    Attributes *tensor = &context->tensors[context->total];
    char *on_npu = after(next, "\"vx_type\":\"");
    next = after(on_npu, "\"size\":");
    for (tensor->count = 1; *next != ']'; tensor->rank++)
      tensor->count *= tensor->sizes[tensor->rank] = strtoul(next + 1, &next, 10);
    sscanf(after(next, "\"url\":\""), "%255[^\"]", tensor->name);
    snprintf(word, sizeof word, "'%s': {", tensor->name);
    tensor->type = type_of(after(after(facts, word), "'dtype': '"), on_npu);
    tensor->bytes = tensor->count * WIDTHS[tensor->type];
    tensor->layout = tensor->rank != 4 ? UNDEFINED : context->total < context->inputs ? NHWC : NCHW;
  }
  return 0;
}

static int add(const Context *model, int original, uint64_t *handle) {
  pthread_mutex_lock(&lock);
  Context *context = &contexts[made];
  *context = *model;
  context->alive = 1, context->busy = 0, context->state = LOADED, context->original = original;
  for (int index = 0; index < context->inputs; index++)
    context->values[index] = calloc(context->tensors[index].count, sizeof(double));
  *handle = FIRST_HANDLE + made++;
  pthread_mutex_unlock(&lock);
  record(original < 0 ? "init" : "dup");
  return 0;
}

int rknn_init(uint64_t *handle, const char *path, uint32_t size, uint32_t flags, void *extension) {
  REQUIRE(handle && path && !size && !(flags & ~COLLECT_TIMES) && !extension && !access(path, R_OK), BAD_PARAMETER);
  FAIL_IF_ASKED();
  FILE *file = fopen(path, "rb");
  fseek(file, 0, SEEK_END);
  size_t length = ftell(file);
  char *content = calloc(length + 1, 1);
  rewind(file);
  Context model = {.flags = flags};
  int code = parse(&model, content, fread(content, 1, length, file));
  fclose(file), free(content);
  return code ? code : add(&model, -1, handle);
}

int rknn_dup_context(uint64_t *from, uint64_t *handle) {
  REQUIRE(from && handle && from != handle, BAD_PARAMETER);
  ENTER(*from);
  FAIL_IF_ASKED();
  return add(context, context - contexts, handle);
}

int rknn_destroy(uint64_t handle) {
  ENTER(handle);
  for (int other = 0; other < made; other++)
    REQUIRE(!contexts[other].alive || contexts[other].original != context - contexts, FAILED);
  for (int index = 0; index < context->inputs; index++) free(context->values[index]);
  context->alive = 0;
  record("destroy");
  return setting("fault", __func__);
}

int rknn_set_core_mask(uint64_t handle, int mask) {
  ENTER(handle);
  int cores = setting("chip", NULL);
  REQUIRE(cores > 1 && mask >= 0 && mask < 1 << cores && mask != 5 && mask != 6, BAD_PARAMETER);
  FAIL_IF_ASKED();
  record("mask %d", mask);
  return 0;
}

int rknn_query(uint64_t handle, int question, void *answer, uint32_t size) {
  ENTER(handle);
  FAIL_IF_ASKED();
  int outputs = context->total - context->inputs;
  if (question == 0) {
    REQUIRE(size == 8, BAD_PARAMETER);
    memcpy(answer, (uint32_t[]){context->inputs, outputs}, 8);
  } else if (question == 3) {
    REQUIRE(size == sizeof(Text) && context->flags & COLLECT_TIMES && context->state == COMPUTED, BAD_PARAMETER);
    *(Text *)answer = (Text){TABLE, strlen(TABLE)};
  } else {
    REQUIRE((question == 1 || question == 2) && size == sizeof(Attributes), BAD_PARAMETER);
    Attributes *found = answer;
    uint32_t index = found->index;
    REQUIRE(index < (question == 1 ? context->inputs : outputs), BAD_PARAMETER);
    const Attributes *own = &context->tensors[index + (question == 2) * context->inputs];
    *found = *own, found->index = index;
    if (own->layout == NHWC) memcpy(found->sizes + 1, (uint32_t[]){own->sizes[2], own->sizes[3], own->sizes[1]}, 12);
  }
  return 0;
}

static double read_element(const Input *input, size_t at) {
  if (input->type == FLOAT32) return ((float *)input->data)[at];
  if (input->type == INT64) return ((int64_t *)input->data)[at];
  return input->type == INT32 ? ((int32_t *)input->data)[at] : ((int8_t *)input->data)[at];
}

int rknn_inputs_set(uint64_t handle, uint32_t count, const Input *inputs) {
  ENTER(handle);
  REQUIRE(count == context->inputs && context->state != FETCHED, BAD_PARAMETER);
  FAIL_IF_ASKED();
  for (const Input *input = inputs; input < inputs + count; input++) {
    const Attributes *own = &context->tensors[input - inputs];
    REQUIRE(input->index == input - inputs && input->data && !input->unconverted, BAD_INPUT);
    /* Despite its header, the real runtime takes four axes only as NHWC. */
    REQUIRE(input->layout == own->layout, BAD_INPUT);
    REQUIRE(input->type == (own->type <= INT8 ? FLOAT32 : own->type), BAD_INPUT);
    REQUIRE(input->bytes == own->count * WIDTHS[input->type], BAD_INPUT);
    size_t channels = own->layout == NHWC ? own->sizes[1] : 1, plane = channels > 1 ? own->sizes[2] * own->sizes[3] : 1;
    for (size_t at = 0; at < own->count; at++) {
      size_t image = at / (channels * plane), pixel = at / channels % plane, channel = at % channels;
      context->values[input->index][(image * channels + channel) * plane + pixel] = read_element(input, at);
    }
  }
  context->state = FILLED;
  return 0;
}

int rknn_run(uint64_t handle, void *extension) {
  ENTER(handle);
  REQUIRE(context->state == FILLED && !extension, FAILED);
  FAIL_IF_ASKED();
  context->state = COMPUTED;
  return 0;
}

static float as_float16(float value) {
  union { float value; uint32_t bits; } number = {value};
  number.bits = (number.bits + 0x1000) & ~0x1fffu;
  return number.value;
}

int rknn_outputs_get(uint64_t handle, uint32_t count, Output *outputs, void *extension) {
  ENTER(handle);
  REQUIRE(context->state == COMPUTED && count == context->total - context->inputs && !extension, BAD_PARAMETER);
  FAIL_IF_ASKED();
  for (Output *output = outputs; output < outputs + count; output++) {
    int index = output - outputs, source = index % context->inputs;
    const Attributes *own = &context->tensors[context->inputs + index];
    int type = output->as_float ? FLOAT32 : own->type;
    REQUIRE(output->index == index && output->preallocated && output->data, BAD_OUTPUT);
    REQUIRE(output->as_float == (own->type <= INT8) && output->bytes == own->count * WIDTHS[type], BAD_OUTPUT);
    for (size_t at = 0; at < own->count; at++) {
      double value = context->values[source][at % context->tensors[source].count];
      value = value > 0 ? value : 0;
      if (type == FLOAT32) ((float *)output->data)[at] = as_float16(value);
      else if (type == INT64) ((int64_t *)output->data)[at] = value;
      else if (type == INT32) ((int32_t *)output->data)[at] = value;
      else ((int8_t *)output->data)[at] = value > 0;
    }
  }
  context->state = FETCHED;
  return 0;
}

int rknn_outputs_release(uint64_t handle, uint32_t count, Output *outputs) {
  ENTER(handle);
  REQUIRE(context->state == FETCHED && count == context->total - context->inputs && outputs, BAD_PARAMETER);
  context->state = COMPUTED;
  return setting("fault", __func__);
}
