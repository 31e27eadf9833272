-- Ranks a fleet's hosts by their queries' p99, each with what its slowest queries mostly waited for.
WITH latency AS (
    SELECT host, count(*) AS queries, quantile_cont(latency_ns, 0.99) / 1e6 AS p99_ms
    FROM 'queries/*.parquet' GROUP BY host
), cause AS (
    SELECT host, arg_max(reason, tail_share) AS reason, max(tail_share) AS share
    FROM 'reasons/*.parquet' WHERE op = 'query' GROUP BY host
)
SELECT * FROM latency LEFT JOIN cause USING (host) ORDER BY p99_ms DESC;
