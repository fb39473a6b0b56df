/* The newest frame: the writer never waits for the reader. With the monitor's lock held. */
#ifndef CS_LATEST_H
#define CS_LATEST_H

#include "pattern/picker.h"
#include "ring/producer.h"

cushare_status cs_latest_create(cs_consumer *consumer, cs_picker **picker);
/* For a writer that finds no slot: the ring must grow if `latest` readers have what would be the
 * writer's own without them. */
void cs_latest_make_room(cs_producer *producer);

#endif
