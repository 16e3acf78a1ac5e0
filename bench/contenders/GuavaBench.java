import com.google.common.cache.CacheBuilder;
import com.google.common.cache.CacheLoader;
import com.google.common.cache.LoadingCache;
import com.google.common.util.concurrent.RateLimiter;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.lang.management.MemoryType;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.function.Supplier;
import java.util.stream.IntStream;

/**
 * Guava as a contender; turns.py describes how it is run. Each key has a RateLimiter in a ConcurrentHashMap. Each key
 * is passed as the same object that the map holds, so Guava avoids the hashing and comparing that a server would pay
 * for. The exception is long keys: they are meant to show that cost, so each is passed as a new String. A process makes
 * only one kind of call, so the JIT compiles for that call alone.
 */
public final class GuavaBench {
    private static final int ROUND_LENGTH = 4000;
    private static final int SHORT_KEY_BYTES = 16;
    private static final int ORDER_LENGTH_MIN = 64_000;
    private static final int ORDER_LENGTH_MAX = 4_000_000;
    private static final int WEIGHED_KEYS_MAX = 1_000_000; // a full GC with ten million keys takes 15 seconds
    private static final int[] SAMPLES = new int[1 << 22];

    private final boolean warmsUp;
    private final long count;
    private final Duration period;
    private final int keyBytes;
    private final byte[] keyText;
    private final Object[] keys;
    private final Map<String, Worker> workers = new HashMap<>();
    private Predicate<Object> call;

    private GuavaBench(String[] arguments) {
        warmsUp = arguments[1].equals("warm-up");
        count = Long.parseLong(arguments[2]);
        period = Duration.ofMillis(Long.parseLong(arguments[3]));
        keys = new Object[Integer.parseInt(arguments[4])];
        keyBytes = Integer.parseInt(arguments[5]);
        keyText = Arrays.copyOf("user-".getBytes(StandardCharsets.ISO_8859_1), keyBytes);
    }

    private Object keyOf(int id) {
        if (keyBytes == Long.BYTES) {
            return Long.valueOf(id);
        }
        for (int at = keyText.length - 1, rest = id; at >= "user-".length(); at--, rest /= 10) {
            keyText[at] = (byte) ('0' + rest % 10);
        }
        return keyBytes > SHORT_KEY_BYTES ? keyText.clone() : textOf(keyText);
    }

    private static String textOf(Object bytes) {
        return new String((byte[]) bytes, StandardCharsets.ISO_8859_1);
    }

    private RateLimiter newLimiter() {
        double perSecond = count * 1000.0 / period.toMillis();
        return warmsUp ? RateLimiter.create(perSecond, Duration.ofMinutes(1)) : RateLimiter.create(perSecond);
    }

    /** One permit stays taken, so that a limit of 1 refuses. */
    private Semaphore newSemaphore() {
        return new Semaphore((int) count - 1);
    }

    private <T> Function<Object, T> mapOf(Supplier<T> make, int room) {
        ConcurrentHashMap<Object, T> map = new ConcurrentHashMap<>(room);
        return key -> {
            T found = map.get(key);
            return found != null ? found : map.computeIfAbsent(key, absent -> make.get());
        };
    }

    private <T> Function<Object, T> oneOrMapOf(Supplier<T> make, int room) {
        T only = make.get();
        return keyBytes == 0 ? key -> only : mapOf(make, room);
    }

    private Predicate<Object> callNamed(String name, int room) {
        Function<Object, RateLimiter> limiters = oneOrMapOf(this::newLimiter, room);
        switch (name) {
            case "take":
                return keyBytes > SHORT_KEY_BYTES ? key -> limiters.apply(textOf(key)).tryAcquire()
                        : key -> limiters.apply(key).tryAcquire();
            case "acquire":
                return key -> limiters.apply(key).tryAcquire(1, 1, TimeUnit.SECONDS);
            case "three":
                Function<Object, RateLimiter> sites = mapOf(this::newLimiter, 1);
                Function<Object, RateLimiter> items = mapOf(this::newLimiter, room);
                return key -> sites.apply("shop.example").tryAcquire() && limiters.apply(key).tryAcquire()
                        && items.apply(key).tryAcquire();
            case "expiring":
                LoadingCache<Object, RateLimiter> cache =
                        CacheBuilder.newBuilder().expireAfterAccess(period).build(CacheLoader.from(this::newLimiter));
                return key -> cache.getUnchecked(key).tryAcquire();
            case "gate":
                Function<Object, Semaphore> semaphores = oneOrMapOf(this::newSemaphore, room);
                return key -> pass(semaphores.apply(key));
            default:
                throw new IllegalArgumentException("unknown call");
        }
    }

    private static boolean pass(Semaphore semaphore) {
        if (!semaphore.tryAcquire()) {
            return false;
        }
        semaphore.release();
        return true;
    }

    private Object[] orderOf(String pattern, int thread, int threads) {
        int share = keys.length / threads;
        int first = thread * share;
        if (pattern.equals("new")) {
            return Arrays.copyOfRange(keys, first, first + share);
        }
        return new SplittableRandom(thread).doubles(Math.min(Math.max(2 * share, ORDER_LENGTH_MIN), ORDER_LENGTH_MAX))
                .mapToInt(draw -> pattern.equals("zipf") ? (int) Math.pow(share + 1, draw) - 1 : (int) (share * draw))
                .mapToObj(id -> keys[first + id]).toArray();
    }

    private final class Worker {
        private final Object[] order;
        private int next;
        private long decisions;
        private long admitted;

        Worker(Object[] order) {
            this.order = order;
        }

        private int round(int first) {
            Predicate<Object> decide = call;
            int passed = 0;
            for (int index = first; index < first + ROUND_LENGTH; index++) {
                passed += decide.test(order[index]) ? 1 : 0;
            }
            return passed;
        }

        private int sampledRound(int first, int firstSample) {
            Predicate<Object> decide = call;
            int passed = 0;
            long before = System.nanoTime();
            for (int index = 0; index < ROUND_LENGTH; index++) {
                passed += decide.test(order[first + index]) ? 1 : 0;
                long now = System.nanoTime();
                SAMPLES[firstSample + index] = (int) Math.min(now - before, Integer.MAX_VALUE);
                before = now;
            }
            return passed;
        }

        void work(boolean samples, boolean once, long deadline) {
            decisions = 0;
            admitted = 0;
            do {
                admitted += samples ? sampledRound(next, (int) decisions) : round(next);
                decisions += ROUND_LENGTH;
                next = (next + ROUND_LENGTH) % order.length;
            } while ((once ? next != 0 : System.nanoTime() < deadline)
                    && !(samples && decisions + ROUND_LENGTH > SAMPLES.length));
        }
    }

    private Worker workerFor(String pattern, int thread, int threads) {
        return workers.computeIfAbsent(pattern + thread + threads, id -> new Worker(orderOf(pattern, thread, threads)));
    }

    private String takeTurn(boolean samples, String pattern, int threads, long milliseconds)
            throws InterruptedException {
        Worker[] team = IntStream.range(0, threads).mapToObj(thread -> workerFor(pattern, thread, threads))
                .toArray(Worker[]::new);
        boolean once = pattern.equals("new");
        long start = System.nanoTime();
        long deadline = start + milliseconds * 1_000_000;
        Thread second = new Thread(() -> team[1].work(false, once, deadline));
        if (threads > 1) {
            second.start();
        }
        team[0].work(samples, once, deadline);
        second.join();
        long elapsed = System.nanoTime() - start;
        return Arrays.stream(team).mapToLong(worker -> worker.decisions).sum() + " "
                + Arrays.stream(team).mapToLong(worker -> worker.admitted).sum() + " " + elapsed + " "
                + (samples ? tail((int) team[0].decisions) : "0 0 0");
    }

    private static String tail(int length) {
        Arrays.sort(SAMPLES, 0, length);
        return SAMPLES[length / 100 * 99] + " " + SAMPLES[length / 1000 * 999] + " " + SAMPLES[length - 1];
    }

    private static long heapBytes() {
        System.gc();
        return ManagementFactory.getMemoryPoolMXBeans().stream().filter(pool -> pool.getType() == MemoryType.HEAP)
                .mapToLong(pool -> pool.getCollectionUsage().getUsed()).sum();
    }

    public static void main(String[] arguments) throws IOException, InterruptedException {
        GuavaBench bench = new GuavaBench(arguments);
        BufferedReader commands = new BufferedReader(new InputStreamReader(System.in));
        long before = heapBytes();
        bench.call = bench.callNamed(arguments[0], bench.keys.length);
        for (int id = 0; id < bench.keys.length; id++) {
            bench.keys[id] = bench.keyOf(id);
            bench.call.test(bench.keys[id]);
        }
        System.out.println(bench.keys.length > WEIGHED_KEYS_MAX ? 0 : heapBytes() - before);
        for (String line = commands.readLine(); line != null; line = commands.readLine()) {
            String[] words = line.split(" ");
            if (words[0].equals("forget")) {
                bench.call = bench.callNamed(arguments[0], 16);
                System.gc();
                System.out.println(0);
            } else {
                System.out.println(bench.takeTurn(words[0].equals("sample"), words[1], Integer.parseInt(words[2]),
                        Long.parseLong(words[3])));
            }
        }
    }
}
