/* The stand-in's devices, contexts and memory, and its record of calls. */
#include "stand_in.h"
#include <dlfcn.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_HELD 1024
static struct held { enum kind kind; const void *handle; void *bytes; size_t size; } held[MAX_HELD];
static int held_count, initialised, finalised, device = -1, on_chip, device_count;
static char soc[64];
int executions;
static __thread void *context;
static __thread char recent[256];

const char *in_root(const char *name) {
    static __thread char path[4096];
    Dl_info self;
    dladdr(held, &self);
    int folder_length = strrchr(self.dli_fname, '/') - self.dli_fname;
    snprintf(path, sizeof path, "%.*s/../%s", folder_length, self.dli_fname, name);
    return path;
}

static void record(const char *format, ...) {
    FILE *file = fopen(in_root("record"), "a");
    if (!file) return;
    va_list arguments;
    va_start(arguments, format);
    fprintf(file, "%d ", getpid());
    vfprintf(file, format, arguments);
    va_end(arguments);
    fclose(file);
}

static int injected(const char *function) {
    static int matches;
    char name[64];
    int nth, code;
    FILE *file = fopen(in_root("fault"), "r");
    if (!file) return 0;
    int read = fscanf(file, "%63s %d %d", name, &nth, &code);
    fclose(file);
    if (read != 3 || (strcmp(name, "*") && strcmp(name, function)) || (nth && ++matches != nth)) return 0;
    record("failed %s\n", function);
    return refuse(code, "EZ9999: the stand-in\n    was told to fail");
}

int refuse(int code, const char *message) {
    snprintf(recent, sizeof recent, "%s", message);
    return code;
}

int violate(int code, const char *function, const char *rule) {
    record("violation %s: %s\n", function, rule);
    return refuse(code, rule);
}

int enter(const char *function, enum need need) {
    record("call %s\n", function);
    recent[0] = 0;
    if (finalised) return violate(100037, function, "called after aclFinalize");
    if (need >= INITIALISED && !initialised) return violate(100001, function, "called before aclInit");
    if (need >= IN_CONTEXT && !holds(CONTEXT, context))
        return violate(NO_CONTEXT, function, "this thread has no context");
    return injected(function);
}

static struct held *find(const void *handle) {
    for (int i = 0; i < held_count; i++)
        if (held[i].handle == handle) return &held[i];
    return NULL;
}

void *hold(enum kind kind, void *handle) {
    if (held_count == MAX_HELD) abort();
    held[held_count++] = (struct held){kind, handle, NULL, 0};
    record("held %d\n", held_count);
    return handle;
}

int holds(enum kind kind, const void *handle) { return find(handle) && find(handle)->kind == kind; }

int count_held(enum kind kind) {
    int count = 0;
    for (int i = 0; i < held_count; i++) count += held[i].kind == kind;
    return count;
}

/* Handles are never freed, so that a stale one cannot come to name something new. */
void drop(const void *handle) {
    struct held *entry = find(handle);
    *entry = held[--held_count];
    record("held %d\n", held_count);
}

void *current_context(void) { return context; }
int current_device(void) { return device; }

/* On a card, an address leads to pages that the host cannot touch, and the bytes lie elsewhere. */
void *allocate(size_t size) {
    void *address = mmap(NULL, size, on_chip ? PROT_READ | PROT_WRITE : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) abort();
    struct held *entry = find(hold(MEMORY, address));
    entry->bytes = memset(on_chip ? address : malloc(size), 0xA5, size);
    entry->size = size;
    return address;
}

void *behind(const void *address, size_t size) {
    return holds(MEMORY, address) && size <= find(address)->size ? find(address)->bytes : NULL;
}

__attribute__((destructor)) static void count_leaks(void) {
    record("exit %d\n", held_count + (device >= 0) + (initialised && !finalised));
}

const char *aclGetRecentErrMsg(void) {
    static __thread char copy[sizeof recent];
    strcpy(copy, recent);
    recent[0] = 0;
    return copy[0] ? copy : NULL;
}

int aclInit(const char *config) {
    ENTER(NOTHING);
    if (initialised) return refuse(100002, "aclInit was called before");
    FILE *file = fopen(in_root("settings"), "r");
    REQUIRE(!config && file && fscanf(file, "%63s %d %d", soc, &on_chip, &device_count) == 3);
    fclose(file);
    initialised = 1;
    return 0;
}

int aclFinalize(void) {
    int code = enter(__func__, INITIALISED);
    REQUIRE(device < 0 && held_count == 0);
    finalised = 1;
    return code;
}

int aclrtGetVersion(int32_t *major, int32_t *minor, int32_t *patch) {
    ENTER(NOTHING);
    *major = 1, *minor = 13, *patch = 0;
    return 0;
}

const char *aclrtGetSocName(void) { ENTER_OR(NULL); return soc; }
int aclrtGetDeviceCount(uint32_t *count) { ENTER(INITIALISED); *count = device_count; return 0; }
int aclrtGetRunMode(int *mode) { ENTER(INITIALISED); *mode = !on_chip; return 0; }

int aclrtSetDevice(int32_t index) {
    ENTER(INITIALISED);
    if (index < 0 || index >= device_count) return refuse(107001, "no such device");
    REQUIRE(device < 0);
    device = index;
    return 0;
}

int aclrtResetDevice(int32_t index) {
    int code = enter(__func__, INITIALISED);
    REQUIRE(device >= 0 && index == device);
    device = -1;
    REQUIRE(held_count == 0);
    return code;
}

int aclrtCreateContext(void **created, int32_t index) {
    ENTER(INITIALISED);
    REQUIRE(device >= 0 && index == device);
    *created = context = hold(CONTEXT, malloc(1));
    return 0;
}

int aclrtSetCurrentContext(void *chosen) {
    ENTER(INITIALISED);
    REQUIRE(holds(CONTEXT, chosen));
    context = chosen;
    return 0;
}

int aclrtDestroyContext(void *chosen) { RELEASE(INITIALISED, CONTEXT, chosen); REQUIRE(held_count == 0); return code; }

int aclrtMalloc(void **address, size_t size, int policy) {
    ENTER(IN_CONTEXT);
    REQUIRE(size > 0 && policy >= 0 && policy <= 2);
    *address = allocate(size);
    return 0;
}

int aclrtFree(void *address) {
    struct held entry = find(address) ? *find(address) : (struct held){0};
    RELEASE(IN_CONTEXT, MEMORY, address);
    if (!on_chip) free(entry.bytes);
    munmap(address, entry.size);
    return code;
}

/* The real one tells the direction from the addresses. This one also wants the kind that Huawei's samples give. */
int aclrtMemcpy(void *to, size_t room, const void *from, size_t count, int kind) {
    ENTER(IN_CONTEXT);
    int inward = holds(MEMORY, to);
    REQUIRE(to && from && inward != holds(MEMORY, from));
    REQUIRE_AS(RUNTIME_INVALID, count > 0 && count <= room);
    REQUIRE(kind == (on_chip ? 3 : inward ? 1 : 2));
    REQUIRE(inward ? behind(to, room) : behind(from, count));
    memcpy(inward ? behind(to, room) : to, inward ? from : behind(from, count), count);
    return 0;
}

int aclrtMemset(void *address, size_t room, int32_t value, size_t count) {
    ENTER(IN_CONTEXT);
    REQUIRE(behind(address, room));
    REQUIRE_AS(RUNTIME_INVALID, count > 0 && count <= room);
    memset(behind(address, room), value, count);
    return 0;
}
