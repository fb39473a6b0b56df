/* Images, which cross to Python as the bytes of a cushare_image. */
#include "native.h"

int to_image(PyObject *object, void *image) {
    char *bytes;
    Py_ssize_t length;
    if (PyBytes_AsStringAndSize(object, &bytes, &length) < 0) {
        return 0;
    }
    if (length != sizeof(cushare_image)) {
        PyErr_SetString(PyExc_ValueError, "expected the bytes of a cushare_image");
        return 0;
    }
    memcpy(image, bytes, sizeof(cushare_image));
    return 1;
}

static PyObject *image_to_bytes(const cushare_image *image) {
    return PyBytes_FromStringAndSize((const char *)image, sizeof *image);
}

static PyObject *parse_pixel_format(PyObject *module, PyObject *args) {
    (void)module;
    const char *name;
    cushare_pixel_format format;
    return PyArg_ParseTuple(args, "s", &name) &&
                   succeeded(cushare_pixel_format_parse(name, &format))
               ? PyLong_FromLong(format)
               : NULL;
}

static PyObject *pixel_format_name(PyObject *module, PyObject *args) {
    (void)module;
    uint32_t format;
    return PyArg_ParseTuple(args, "O&", to_uint32, &format)
               ? PyUnicode_FromString(cushare_pixel_format_name((cushare_pixel_format)format))
               : NULL;
}

/* image_layout(image, alignment) */
static PyObject *image_layout(PyObject *module, PyObject *args) {
    (void)module;
    cushare_image image;
    uint32_t alignment;
    uint64_t bytes;
    return PyArg_ParseTuple(args, "O&O&", to_image, &image, to_uint32, &alignment) &&
                   succeeded(cushare_image_layout(&image, alignment, &bytes))
               ? image_to_bytes(&image)
               : NULL;
}

/* frame_image(loan): None if it holds no picture. */
static PyObject *frame_image(PyObject *module, PyObject *args) {
    (void)module;
    Loan *loan;
    cushare_description description = {sizeof description};
    if (!PyArg_ParseTuple(args, "O!", loan_type, &loan) || !loan_check_frame(loan) ||
        !succeeded(cushare_frame_get_description(loan->frame, &description))) {
        return NULL;
    }
    return description.image ? image_to_bytes(description.image) : Py_NewRef(Py_None);
}

PyMethodDef image_functions[] = {
    {"parse_pixel_format", parse_pixel_format, METH_VARARGS, NULL},
    {"pixel_format_name", pixel_format_name, METH_VARARGS, NULL},
    {"image_layout", image_layout, METH_VARARGS, NULL},
    {"frame_image", frame_image, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
