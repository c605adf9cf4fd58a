/* The stand-in's models. It reads a model's tensors from the table that tables.py writes for it. */
#include "stand_in.h"
#include "aipp.h"
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_TENSORS = 32, MAX_RANK = 8, MAX_GEARS = 16 };
enum style { FIXED, BATCH, IMAGE_SIZE, DIMS, RANGES };
typedef struct { char name[128]; size_t count; int64_t sizes[128]; } Dims;
typedef struct { size_t count; int64_t pairs[128][2]; } Pairs;
typedef struct { size_t count; uint64_t sizes[128]; } Batches;
typedef struct { size_t rank; int64_t sizes[MAX_RANK]; } Shape;
/* `most` is the upper end of a range, or the largest gear. With dynamic AIPP, input `parameters` steers this one. */
typedef struct {
    char name[512];
    int dtype, parameters;
    size_t item, size;
    Shape shape, most, geared[MAX_GEARS];
    AippTarget aipp;
} Tensor;
typedef struct {
    int style, float16, sparse, external, gear_count, gear;
    size_t inputs, outputs;
    Dims gears[MAX_GEARS];
    Tensor in[MAX_TENSORS], out[MAX_TENSORS];
    void *context;
} Model;
typedef struct { Model *model; } Desc;
typedef struct { void *data; size_t size; } Buffer;
typedef struct { int dtype, owned_by_dataset; Shape shape; } TensorDesc;
typedef struct { size_t count; Buffer *buffers[MAX_TENSORS]; TensorDesc tensors[MAX_TENSORS]; int gear_set; } Dataset;

static Model *models[256];
static uint32_t last_id;
static Model *model_of(uint32_t id) { return id <= last_id && holds(MODEL, models[id]) ? models[id] : NULL; }
static Model *described(Desc *desc) { return holds(DESC, desc) && holds(MODEL, desc->model) ? desc->model : NULL; }

static size_t elements(Shape shape) {
    size_t count = 1;
    for (size_t i = 0; i < shape.rank; i++) count *= shape.sizes[i];
    return count;
}

static int64_t number(FILE *file) {
    long value;
    if (fscanf(file, "%ld", &value) != 1) abort();
    return value;
}

static size_t numbers(FILE *file, int64_t *into, size_t room) {
    size_t count = number(file);
    if (count > room) abort();
    for (size_t i = 0; i < count; i++) into[i] = number(file);
    return count;
}

static void read_shape(FILE *file, Shape *shape) { shape->rank = numbers(file, shape->sizes, MAX_RANK); }

static Model *read_table(FILE *file) {
    Model *model = calloc(1, sizeof *model);
    model->style = number(file), model->float16 = number(file), model->sparse = number(file);
    model->external = number(file);
    model->gear_count = number(file), model->inputs = number(file), model->outputs = number(file);
    if (model->gear_count > MAX_GEARS || model->inputs > MAX_TENSORS || model->outputs > MAX_TENSORS) abort();
    for (int g = 0; g < model->gear_count; g++) model->gears[g].count = numbers(file, model->gears[g].sizes, 128);
    for (size_t i = 0; i < model->inputs + model->outputs; i++) {
        Tensor *tensor = i < model->inputs ? &model->in[i] : &model->out[i - model->inputs];
        if (fscanf(file, " %511[^\n]", tensor->name) != 1) abort();
        tensor->dtype = number(file), tensor->item = number(file), tensor->size = number(file);
        read_shape(file, &tensor->shape), read_shape(file, &tensor->most);
        for (int g = 0; g < model->gear_count; g++) read_shape(file, &tensor->geared[g]);
        int64_t aipp[7];
        if (!numbers(file, aipp, 7)) continue;
        tensor->parameters = aipp[0];
        tensor->aipp = (AippTarget){aipp[1], aipp[2], aipp[3], aipp[4], aipp[5], aipp[6]};
    }
    fclose(file);
    return model;
}

static FILE *open_table(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) return NULL;
    uint32_t low = 1, high = 0;
    for (int byte; (byte = getc_unlocked(file)) != EOF;) low = (low + byte) % 65521, high = (high + low) % 65521;
    fclose(file);
    char name[32];
    snprintf(name, sizeof name, "tables/%08x", high << 16 | low);
    if (access(in_root(name), R_OK)) {
        pid_t child;
        char *command[] = {"/bin/sh", (char *)in_root("learn"), (char *)path, NULL};
        if (!posix_spawn(&child, command[0], NULL, NULL, command, environ)) waitpid(child, NULL, 0);
    }
    return fopen(in_root(name), "r");
}

static int has_weights(const char *path) {
    char folder[4200], *real = realpath(path, NULL);
    snprintf(folder, sizeof folder, "%s", real);
    free(real);
    strcpy(strrchr(folder, '/'), "/weight");
    return !access(folder, R_OK);
}

int aclmdlLoadFromFile(const char *path, uint32_t *id) {
    ENTER(IN_CONTEXT);
    FILE *table = open_table(path);
    if (!table) return refuse(145006, "the stand-in cannot read this model");
    Model *model = read_table(table);
    if (model->external && !has_weights(path)) return refuse(545003, "no weight folder beside the model");
    REQUIRE(last_id < 255);
    model->context = current_context();
    models[*id = ++last_id] = hold(MODEL, model);
    return 0;
}

int aclmdlUnload(uint32_t id) {
    Model *model = model_of(id);
    REQUIRE_AS(NO_MODEL, model);
    RELEASE(IN_CONTEXT, MODEL, model);
    REQUIRE_AS(OTHER_CONTEXT, model->context == current_context());
    return code;
}

Desc *aclmdlCreateDesc(void) { ENTER_OR(NULL); return hold(DESC, calloc(1, sizeof(Desc))); }
int aclmdlDestroyDesc(Desc *desc) { RELEASE(INITIALISED, DESC, desc); return code; }

int aclmdlGetDesc(Desc *desc, uint32_t id) {
    ENTER(IN_CONTEXT);
    REQUIRE(holds(DESC, desc));
    REQUIRE_AS(NO_MODEL, model_of(id));
    desc->model = model_of(id);
    return 0;
}

static int give(Dims *dims, Shape shape) {
    dims->count = shape.rank;
    memcpy(dims->sizes, shape.sizes, sizeof shape.sizes);
    return 0;
}

#define MODEL_OR(value) ENTER_OR(value); Model *model = described(desc); REQUIRE_OR(value, model)
#define THE_MODEL ENTER(INITIALISED); Model *model = described(desc); REQUIRE(model)
#define INPUT_OR(value) MODEL_OR(value); REQUIRE_OR(value, i < model->inputs)
#define OUTPUT_OR(value) MODEL_OR(value); REQUIRE_OR(value, i < model->outputs)

size_t aclmdlGetNumInputs(Desc *desc) { MODEL_OR(0); return model->inputs; }
size_t aclmdlGetNumOutputs(Desc *desc) { MODEL_OR(0); return model->outputs; }
const char *aclmdlGetInputNameByIndex(Desc *desc, size_t i) { INPUT_OR(""); return model->in[i].name; }
size_t aclmdlGetInputSizeByIndex(Desc *desc, size_t i) { INPUT_OR(0); return model->in[i].size; }
size_t aclmdlGetOutputSizeByIndex(Desc *desc, size_t i) { OUTPUT_OR(0); return model->out[i].size; }
int aclmdlGetInputDataType(Desc *desc, size_t i) { INPUT_OR(-1); return model->in[i].dtype; }
int aclmdlGetOutputDataType(Desc *desc, size_t i) { OUTPUT_OR(-1); return model->out[i].dtype; }
int aclmdlGetInputFormat(Desc *desc, size_t i) { INPUT_OR(-1); return 2; }

int aclmdlGetInputDims(Desc *desc, size_t i, Dims *dims) {
    THE_MODEL;
    REQUIRE(i < model->inputs);
    return give(dims, model->in[i].shape);
}

int aclmdlGetOutputDims(Desc *desc, size_t i, Dims *dims) {
    THE_MODEL;
    REQUIRE(i < model->outputs);
    return give(dims, model->gear_count ? model->out[i].most : model->out[i].shape);
}

int aclmdlGetCurOutputDims(Desc *desc, size_t i, Dims *dims) {
    THE_MODEL;
    REQUIRE(i < model->outputs && model->gear_count);
    return give(dims, model->out[i].geared[model->gear]);
}

#ifndef OLD_RELEASE
int aclmdlGetInputDimsRange(Desc *desc, size_t i, Pairs *range) {
    THE_MODEL;
    REQUIRE(i < model->inputs);
    Tensor *tensor = &model->in[i];
    range->count = model->style == RANGES ? tensor->shape.rank : 0;
    for (size_t axis = 0; axis < range->count; axis++) {
        range->pairs[axis][0] = tensor->shape.sizes[axis] < 0 ? 1 : tensor->shape.sizes[axis];
        range->pairs[axis][1] = tensor->most.sizes[axis];
    }
    return 0;
}
#endif

int aclmdlGetDynamicBatch(Desc *desc, Batches *batches) {
    THE_MODEL;
    batches->count = model->style == BATCH ? model->gear_count : 0;
    for (size_t g = 0; g < batches->count; g++) batches->sizes[g] = model->gears[g].sizes[0];
    return 0;
}

int aclmdlGetDynamicHW(Desc *desc, size_t index, Pairs *images) {
    THE_MODEL;
    REQUIRE(index == (size_t)-1);
    images->count = model->style == IMAGE_SIZE ? model->gear_count : 0;
    for (size_t g = 0; g < images->count; g++) memcpy(images->pairs[g], model->gears[g].sizes, sizeof images->pairs[g]);
    return 0;
}

int aclmdlGetInputDynamicGearCount(Desc *desc, size_t index, size_t *count) {
    THE_MODEL;
    REQUIRE(index == (size_t)-1);
    *count = model->style == DIMS ? model->gear_count : 0;
    return 0;
}

int aclmdlGetInputDynamicDims(Desc *desc, size_t index, Dims *gears, size_t count) {
    THE_MODEL;
    REQUIRE(index == (size_t)-1 && model->style == DIMS && count == (size_t)model->gear_count);
    memcpy(gears, model->gears, count * sizeof *gears);
    return 0;
}

static int choose(uint32_t id, Dataset *inputs, size_t index, int style, const int64_t *sizes, size_t count) {
    Model *model = model_of(id);
    REQUIRE(model && model->style == style && holds(DATASET, inputs));
    REQUIRE(index < model->inputs && index < inputs->count);
    REQUIRE(!strcmp(model->in[index].name, "ascend_mbatch_shape_data"));
    Buffer *buffer = inputs->buffers[index];
    REQUIRE_AS(145012, behind(buffer->data, model->in[index].size) && buffer->size >= model->in[index].size);
    for (int g = 0; g < model->gear_count; g++)
        if (model->gears[g].count == count && !memcmp(model->gears[g].sizes, sizes, count * sizeof *sizes))
            return model->gear = g, inputs->gear_set = 1, 0;
    return violate(145013, __func__, "not one of the model's gears");
}

int aclmdlSetDynamicBatchSize(uint32_t id, Dataset *inputs, size_t index, uint64_t batch) {
    ENTER(IN_CONTEXT);
    return choose(id, inputs, index, BATCH, (int64_t[]){batch}, 1);
}

int aclmdlSetDynamicHWSize(uint32_t id, Dataset *inputs, size_t index, uint64_t height, uint64_t width) {
    ENTER(IN_CONTEXT);
    return choose(id, inputs, index, IMAGE_SIZE, (int64_t[]){height, width}, 2);
}

int aclmdlSetInputDynamicDims(uint32_t id, Dataset *inputs, size_t index, const Dims *dims) {
    ENTER(IN_CONTEXT);
    return choose(id, inputs, index, DIMS, dims->sizes, dims->count);
}

int aclmdlSetAIPPByInputIndex(uint32_t id, Dataset *inputs, size_t index, const Aipp *aipp) {
    ENTER(IN_CONTEXT);
    Model *model = model_of(id);
    REQUIRE_AS(NO_MODEL, model);
    REQUIRE(holds(DATASET, inputs) && inputs->count == model->inputs && index < inputs->count);
    REQUIRE_AS(500001, model->in[index].parameters);
    Buffer *buffer = inputs->buffers[model->in[index].parameters];
    return store_aipp(aipp, model->in[index].aipp, behind(buffer->data, buffer->size), buffer->size);
}

Dataset *aclmdlCreateDataset(void) { ENTER_OR(NULL); return hold(DATASET, calloc(1, sizeof(Dataset))); }
int aclmdlDestroyDataset(Dataset *dataset) { RELEASE(INITIALISED, DATASET, dataset); return code; }
int aclDestroyDataBuffer(Buffer *buffer) { RELEASE(INITIALISED, BUFFER, buffer); return code; }

int aclmdlAddDatasetBuffer(Dataset *dataset, Buffer *buffer) {
    ENTER(INITIALISED);
    REQUIRE(holds(DATASET, dataset) && holds(BUFFER, buffer) && dataset->count < MAX_TENSORS);
    dataset->buffers[dataset->count++] = buffer;
    return 0;
}

Buffer *aclCreateDataBuffer(void *data, size_t size) {
    ENTER_OR(NULL);
    REQUIRE_OR(NULL, data ? !!behind(data, size) : !size);
    Buffer *buffer = hold(BUFFER, malloc(sizeof *buffer));
    *buffer = (Buffer){data, size};
    return buffer;
}

int aclUpdateDataBuffer(Buffer *buffer, void *data, size_t size) {
    ENTER(INITIALISED);
    REQUIRE(holds(BUFFER, buffer) && (data ? !!behind(data, size) : !size));
    *buffer = (Buffer){data, size};
    return 0;
}

/* Cannot be made to fail: nobody could free memory whose address is withheld. */
void *aclGetDataBufferAddr(Buffer *buffer) { REQUIRE_OR(NULL, holds(BUFFER, buffer)); return buffer->data; }

TensorDesc *aclCreateTensorDesc(int dtype, int rank, const int64_t *sizes, int format) {
    ENTER_OR(NULL);
    REQUIRE_OR(NULL, rank >= 0 && rank <= MAX_RANK && (format == 2 || format == -1));
    TensorDesc *tensor = hold(TENSOR, calloc(1, sizeof *tensor));
    tensor->dtype = dtype, tensor->shape.rank = rank;
    memcpy(tensor->shape.sizes, sizes, rank * sizeof *sizes);
    return tensor;
}

void aclDestroyTensorDesc(TensorDesc *tensor) {
    enter(__func__, INITIALISED);
    if (holds(TENSOR, tensor)) drop(tensor);
    else violate(INVALID, __func__, "not the caller's descriptor");
}

int aclmdlSetDatasetTensorDesc(Dataset *dataset, TensorDesc *tensor, size_t i) {
    ENTER(INITIALISED);
    REQUIRE(holds(DATASET, dataset) && holds(TENSOR, tensor) && i < dataset->count);
    dataset->tensors[i] = (TensorDesc){tensor->dtype, 1, tensor->shape};
    return 0;
}

TensorDesc *aclmdlGetDatasetTensorDesc(Dataset *dataset, size_t i) {
    ENTER_OR(NULL);
    REQUIRE_OR(NULL, holds(DATASET, dataset) && i < dataset->count && dataset->tensors[i].owned_by_dataset);
    return &dataset->tensors[i];
}

size_t aclGetTensorDescNumDims(TensorDesc *tensor) { ENTER_OR(0); return tensor->shape.rank; }

int aclGetTensorDescDimV2(TensorDesc *tensor, size_t axis, int64_t *size) {
    ENTER(INITIALISED);
    REQUIRE(axis < tensor->shape.rank);
    *size = tensor->shape.sizes[axis];
    return 0;
}

static double value_at(const Tensor *tensor, const void *data, size_t i) {
    switch (tensor->dtype) {
    case 0: return ((const float *)data)[i];
    case 1: return ((const _Float16 *)data)[i];
    case 3: return ((const int32_t *)data)[i];
    case 9: return ((const int64_t *)data)[i];
    default: return ((const uint8_t *)data)[i * tensor->item];
    }
}

/* The graph engine does not clear an output, so what a `sparse` kernel skips keeps its earlier bytes. */
static void compute(Model *model, Tensor *in, const void *from, size_t given, Tensor *out, void *to, size_t count) {
    if (!model->sparse) memset(to, 0, count * out->item);
    for (size_t i = 0; given && i < count; i++) {
        double value = value_at(in, from, i % given);
        if (model->sparse && value <= 0) continue;
        value = value < 0 ? 0 : model->float16 ? (double)(_Float16)value : value;
        if (out->dtype == 0) ((float *)to)[i] = value;
        if (out->dtype == 1) ((_Float16 *)to)[i] = value;
    }
}

int aclmdlExecute(uint32_t id, Dataset *inputs, Dataset *outputs) {
    ENTER(IN_CONTEXT);
    executions++;
    Model *model = model_of(id);
    REQUIRE_AS(NO_MODEL, model);
    REQUIRE_AS(OTHER_CONTEXT, model->context == current_context());
    REQUIRE(holds(DATASET, inputs) && holds(DATASET, outputs));
    REQUIRE(inputs->count == model->inputs && outputs->count == model->outputs);
    REQUIRE(inputs->gear_set == !!model->gear_count);
    size_t given[MAX_TENSORS], free_count = 0;
    int64_t free_sizes[MAX_TENSORS * MAX_RANK];
    for (size_t i = 0; i < model->inputs; i++) {
        Tensor *tensor = &model->in[i];
        Buffer *buffer = inputs->buffers[i];
        TensorDesc *told = &inputs->tensors[i];
        REQUIRE(holds(BUFFER, buffer) && behind(buffer->data, buffer->size));
        REQUIRE(told->owned_by_dataset == (model->style == RANGES));
        given[i] = model->gear_count ? elements(tensor->geared[model->gear]) : tensor->size / tensor->item;
        if (model->style == RANGES) {
            REQUIRE(told->dtype == tensor->dtype && told->shape.rank == tensor->shape.rank);
            for (size_t axis = 0; axis < told->shape.rank; axis++) {
                int64_t size = told->shape.sizes[axis], most = tensor->most.sizes[axis];
                if (size < 1 || (most >= 0 && size > most)) return refuse(INVALID, "the shape is out of range");
                if (tensor->shape.sizes[axis] < 0) free_sizes[free_count++] = size;
            }
            given[i] = elements(told->shape);
        }
        REQUIRE(buffer->size == (model->style == RANGES ? given[i] * tensor->item : tensor->size));
    }
    for (size_t o = 0; o < model->outputs; o++) {
        Tensor *tensor = &model->out[o];
        Buffer *buffer = outputs->buffers[o];
        Shape shape = model->gear_count ? tensor->geared[model->gear] : tensor->shape;
        for (size_t axis = 0, next = 0; axis < shape.rank; axis++)
            if (shape.sizes[axis] < 0) shape.sizes[axis] = next < free_count ? free_sizes[next++] : 1;
        size_t size = elements(shape) * tensor->item, i = o % model->inputs;
        REQUIRE(holds(BUFFER, buffer));
        if (model->style == RANGES) {
            outputs->tensors[o] = (TensorDesc){tensor->dtype, 1, shape};
            if (!buffer->data) *buffer = (Buffer){allocate(size), size};
        }
        REQUIRE(behind(buffer->data, buffer->size) && buffer->size >= size);
        REQUIRE(model->style == RANGES || buffer->size == tensor->size);
        void *from = behind(inputs->buffers[i]->data, 0);
        void *to = behind(buffer->data, size);
        if (!model->in[i].parameters) {
            compute(model, &model->in[i], from, given[i], tensor, to, elements(shape));
            continue;
        }
        AippTarget target = model->in[i].aipp;
        int rows = model->style == BATCH ? model->gears[model->gear].sizes[0] : target.batch;
        size_t count = (size_t)rows * target.channels * target.height * target.width;
        float *values = malloc(count * sizeof *values);
        int was_set = apply_aipp(behind(inputs->buffers[model->in[i].parameters]->data, 0), target, from, rows, values);
        if (was_set) compute(model, &(Tensor){.dtype = 0}, values, count, tensor, to, elements(shape));
        free(values);
        REQUIRE_AS(507011, was_set);
    }
    return 0;
}
