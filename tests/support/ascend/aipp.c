/* The stand-in's dynamic AIPP. It swaps channels, converts colours and normalises, in that order. */
#include "stand_in.h"
#include "aipp.h"
#include <stddef.h>

#define THE_AIPP ENTER(NOTHING); REQUIRE(holds(AIPP, aipp))
#define THE_PICTURE THE_AIPP; REQUIRE(row < (uint64_t)aipp->batch); AippPicture *picture = &aipp->pictures[row]

Aipp *aclmdlCreateAIPP(uint64_t batch) {
    ENTER_OR(NULL);
    REQUIRE_OR(NULL, batch > 0 && batch <= MAX_AIPP_BATCH);
    Aipp *aipp = hold(AIPP, calloc(1, sizeof *aipp));
    aipp->batch = batch;
    for (size_t i = 0; i < 4 * batch; i++) aipp->pictures[i / 4].factor[i % 4] = 1;
    return aipp;
}

int aclmdlDestroyAIPP(Aipp *aipp) { RELEASE(NOTHING, AIPP, aipp); return code; }
int aclmdlSetAIPPInputFormat(Aipp *aipp, int format) { THE_AIPP; aipp->format = format; return 0; }

int aclmdlSetAIPPRbuvSwapSwitch(Aipp *aipp, int8_t on) {
    THE_AIPP;
    REQUIRE(on == 0 || on == 1);
    aipp->swaps = on;
    return 0;
}

int aclmdlSetAIPPSrcImageSize(Aipp *aipp, int32_t width, int32_t height) {
    THE_AIPP;
    REQUIRE(width >= 2 && width <= 4096 && height >= 1 && height <= 4096);
    aipp->width = width, aipp->height = height;
    return 0;
}

int aclmdlSetAIPPCscParams(Aipp *aipp, int8_t on, int16_t a0, int16_t a1, int16_t a2, int16_t b0, int16_t b1,
                           int16_t b2, int16_t c0, int16_t c1, int16_t c2, uint8_t out0, uint8_t out1, uint8_t out2,
                           uint8_t in0, uint8_t in1, uint8_t in2) {
    THE_AIPP;
    REQUIRE(on == 0 || on == 1);
    aipp->converts = on;
    memcpy(aipp->matrix, (int16_t[]){a0, a1, a2, b0, b1, b2, c0, c1, c2}, sizeof aipp->matrix);
    memcpy(aipp->output_bias, (uint8_t[]){out0, out1, out2}, 3);
    memcpy(aipp->input_bias, (uint8_t[]){in0, in1, in2}, 3);
    return 0;
}

#define SET_CHANNELS(field, low, high) \
    THE_PICTURE; \
    for (int c = 0; c < 4; c++) { \
        float value = (float[]){c0, c1, c2, c3}[c]; \
        REQUIRE(value >= low && value <= high); \
        picture->field[c] = value; \
    } \
    return 0

int aclmdlSetAIPPDtcPixelMean(Aipp *aipp, int16_t c0, int16_t c1, int16_t c2, int16_t c3, uint64_t row) {
    SET_CHANNELS(mean, 0, 255);
}

int aclmdlSetAIPPDtcPixelMin(Aipp *aipp, float c0, float c1, float c2, float c3, uint64_t row) {
    SET_CHANNELS(least, 0, 255);
}

int aclmdlSetAIPPPixelVarReci(Aipp *aipp, float c0, float c1, float c2, float c3, uint64_t row) {
    SET_CHANNELS(factor, -65504, 65504);
}

static size_t picture_bytes(const Aipp *aipp) {
    size_t halves[] = {[YUV420SP] = 3, [XRGB8888] = 8, [RGB888] = 6, [YUV400] = 2};
    return halves[aipp->format] * aipp->width * aipp->height / 2;
}

int store_aipp(const Aipp *aipp, AippTarget target, void *into, size_t room) {
    REQUIRE(holds(AIPP, aipp) && aipp->format >= YUV420SP && aipp->format <= YUV400);
    REQUIRE(aipp->batch == target.batch && aipp->width == target.width && aipp->height == target.height);
    REQUIRE(aipp->batch * picture_bytes(aipp) <= target.most_bytes);
    REQUIRE(aipp->format != YUV420SP || (aipp->width % 2 == 0 && aipp->height % 2 == 0));
    REQUIRE(aipp->format != YUV400 || !aipp->converts);
    REQUIRE_AS(145012, into && room >= AIPP_COMMON_BYTES + (size_t)aipp->batch * AIPP_PICTURE_BYTES);
    memcpy(into, aipp, offsetof(Aipp, pictures) + aipp->batch * sizeof(AippPicture));
    return 0;
}

static void read_pixel(const Aipp *aipp, const uint8_t *picture, int y, int x, int pixel[3]) {
    int at = y * aipp->width + x, is_yuv = aipp->format == YUV420SP;
    const uint8_t *chroma = picture + (aipp->height + y / 2) * aipp->width + x / 2 * 2;
    for (int c = 0; c < 3; c++)
        pixel[c] = aipp->format == RGB888     ? picture[3 * at + c]
                   : aipp->format == XRGB8888 ? picture[4 * at + c + 1]
                   : c == 0                   ? picture[at]
                   : is_yuv                   ? chroma[c - 1]
                                              : 0;
    /* One switch swaps red with blue, or U with V. */
    int last = pixel[2];
    if (aipp->swaps) pixel[2] = pixel[is_yuv], pixel[is_yuv] = last;
    if (!aipp->converts) return;
    int given[3] = {pixel[0], pixel[1], pixel[2]};
    for (int c = 0; c < 3; c++) {
        int sum = 0;
        for (int k = 0; k < 3; k++) sum += aipp->matrix[c][k] * (given[k] - (is_yuv ? aipp->input_bias[k] : 0));
        sum = (sum >> 8) + (is_yuv ? 0 : aipp->output_bias[c]);
        pixel[c] = sum < 0 ? 0 : sum > 255 ? 255 : sum;
    }
}

int apply_aipp(const Aipp *aipp, AippTarget target, const uint8_t *pictures, int rows, float *values) {
    if (aipp->batch != target.batch || aipp->width != target.width) return 0;
    size_t area = (size_t)target.height * target.width;
    for (int row = 0; row < rows; row++, pictures += picture_bytes(aipp), values += area * target.channels)
        for (size_t at = 0; at < area; at++) {
            const AippPicture *own = &aipp->pictures[row];
            int pixel[4] = {0};
            read_pixel(aipp, pictures, at / target.width, at % target.width, pixel);
            for (int c = 0; c < target.channels; c++) {
                _Float16 value = (pixel[c] - own->mean[c] - (float)own->least[c]) * (float)own->factor[c];
                values[target.channels_first ? c * area + at : at * target.channels + c] = value;
            }
        }
    return 1;
}
