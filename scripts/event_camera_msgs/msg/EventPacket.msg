# The wire type of the event camera drivers. Names, types and order make up the type hash.

std_msgs/Header header  # The stamp is host time.
uint32 height           # Sensor rows.
uint32 width            # Sensor columns.
uint64 seq              # Rises by one per message; a gap means lost messages.
uint64 time_base        # Nanoseconds; its meaning depends on the encoding.
string encoding         # evt3, libcaer_cmp, libcaer, mono or trigger.
bool is_bigendian       # Byte order of the producer.
uint8[] events          # The encoded events; can be empty.
