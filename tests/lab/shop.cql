-- In each pair, faults.py spoils the first and leaves the second healthy.

CREATE TABLE shop.sensor_readings (sensor text, at timestamp, celsius double, PRIMARY KEY (sensor, at));
CREATE TABLE shop.sensor_readings_by_day (
    sensor text, day date, at timestamp, celsius double, PRIMARY KEY ((sensor, day), at)
);

CREATE TABLE shop.job_queue (queue text, id bigint, task text, PRIMARY KEY (queue, id));
CREATE TABLE shop.scheduled_jobs (queue text, id bigint, task text, PRIMARY KEY (queue, id));

CREATE TABLE shop.users (id int PRIMARY KEY, email text, name text);
CREATE INDEX users_email_idx ON shop.users (email);
CREATE TABLE shop.addresses (id int PRIMARY KEY, district text, street text);
CREATE INDEX addresses_district_idx ON shop.addresses (district);

CREATE TABLE shop.orders (id int PRIMARY KEY, customer text, status text, total decimal);
CREATE MATERIALIZED VIEW shop.orders_by_customer AS SELECT * FROM shop.orders
    WHERE customer IS NOT NULL AND id IS NOT NULL PRIMARY KEY (customer, id);
CREATE TABLE shop.invoices (id int PRIMARY KEY, customer text, status text, total decimal);
CREATE MATERIALIZED VIEW shop.invoices_by_customer AS SELECT * FROM shop.invoices
    WHERE customer IS NOT NULL AND id IS NOT NULL PRIMARY KEY (customer, id);

CREATE TABLE shop.reviews (product text, id int, body text, helpful boolean, PRIMARY KEY (product, id));
CREATE TABLE shop.questions (product text, id int, body text, helpful boolean, PRIMARY KEY (product, id));
