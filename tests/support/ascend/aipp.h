/* Dynamic AIPP's parameters, as the stand-in keeps them in the buffer of the model's extra input. */
enum { YUV420SP = 1, XRGB8888 = 2, RGB888 = 3, YUV400 = 4, MAX_AIPP_BATCH = 127 };
/* What the real structures take: one for all pictures, and one for each. */
enum { AIPP_COMMON_BYTES = 64, AIPP_PICTURE_BYTES = 96 };

typedef struct { int16_t mean[4]; _Float16 least[4], factor[4]; } AippPicture;
typedef struct {
    int32_t batch, width, height;
    int8_t format, converts, swaps;
    int16_t matrix[3][3];
    uint8_t output_bias[3], input_bias[3];
    AippPicture pictures[MAX_AIPP_BATCH];
} Aipp;
/* The model's own input, which AIPP fills. With gears, `batch` is the largest. */
typedef struct { int batch, channels, height, width, channels_first; size_t most_bytes; } AippTarget;

/* Checks the parameters against the model, and writes them to `into`, which has `room` bytes. */
int store_aipp(const Aipp *aipp, AippTarget target, void *into, size_t room);
/* Fills `values` from `rows` pictures. Returns 0 unless `stored` holds parameters. */
int apply_aipp(const Aipp *stored, AippTarget target, const uint8_t *pictures, int rows, float *values);
