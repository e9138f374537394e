import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Rejects small segments and some topic settings, as managed Kafka services do. */
public final class ManagedTopicPolicy implements CreateTopicPolicy {
    private static final long MIN_SEGMENT_BYTES = 50L << 20;

    @Override
    public void validate(RequestMetadata request) {
        if (request.topic().startsWith("__")) {
            return;
        }
        request.configs().forEach((key, value) -> {
            if (key.equals("segment.bytes") && Long.parseLong(value) < MIN_SEGMENT_BYTES) {
                throw new PolicyViolationException("segment.bytes must be at least " + MIN_SEGMENT_BYTES);
            }
            if (key.equals("min.cleanable.dirty.ratio") || key.matches("message\\.timestamp\\..*\\.max\\.ms")) {
                throw new PolicyViolationException(key + " is not configurable");
            }
        });
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
