/* The newest frame: the writer never waits for the reader. With the monitor's lock held. */
#ifndef CS_LATEST_H
#define CS_LATEST_H

#include "pattern/picker.h"

cushare_status cs_latest_create(cs_consumer *consumer, cs_picker **picker);

#endif
