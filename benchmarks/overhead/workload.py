"""Defines twenty steps of a typical analysis of generated sales data."""

SALES = """import numpy as np, pandas as pd
rng, rows = np.random.default_rng(0), {rows}
sales = pd.DataFrame({{
    "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 730, rows), unit="D"),
    "region": rng.choice(["north", "south", "east", "west"], rows),
    "product": rng.choice([f"item {{n}}" for n in range(40)], rows),
    "customer": rng.integers(0, rows // 20, rows),
    "units": rng.integers(1, 10, rows),
    "price": rng.lognormal(3, 0.5, rows).round(2),
    "discount": np.where(rng.random(rows) < 0.1, np.nan, rng.random(rows).round(2) / 4),
}})"""

QUESTIONS = {
    "Describe the table.": "print(sales.describe())",
    "What is missing?": "print(sales.isna().sum())",
    "Are there duplicates?": "print(sales.duplicated().sum())",
    "Which products sell most often?": "print(sales['product'].value_counts().head(10))",
    "Compare prices by region.": "by_region = sales.groupby('region')['price'].describe()\nprint(by_region)",
    "Sum the units by month.": "monthly = sales.resample('MS', on='day')['units'].sum()\nprint(monthly)",
    "Tabulate products by region.": "print(pd.crosstab(sales['product'], sales['region']).head(15))",
    "What is correlated?": "print(sales[['units', 'price', 'discount']].corr(method='spearman'))",
    "Show the dearest orders.": "print(sales.sort_values('price', ascending=False).head(10))",
    "Find outliers in price.": (
        "low, high = sales['price'].quantile([0.25, 0.75])\n"
        "outliers = sales[sales['price'] > high + 1.5 * (high - low)]\nprint(len(outliers))"
    ),
    "Profile the customers.": (
        "customers = sales.groupby('customer').agg(orders=('day', 'size'), last=('day', 'max'))\n"
        "print(customers.describe())"
    ),
    "Do regulars pay less?": (
        "orders = sales.groupby('customer').size().rename('orders').reset_index()\n"
        "print(sales.merge(orders, on='customer').groupby('orders')['price'].mean().head(20))"
    ),
    "Is there a weekday effect?": "print(sales.groupby(sales['day'].dt.day_name())['units'].mean())",
    "Smooth the daily units.": "print(sales.groupby('day')['units'].sum().rolling(28).mean().tail(10))",
    "Compare price bands.": "print(sales.groupby(pd.qcut(sales['price'], 5), observed=True)['units'].mean())",
    "Pivot discounts by quarter.": (
        "print(sales.pivot_table('discount', sales['day'].dt.to_period('Q'), 'region').round(3))"
    ),
}
"""Read-only steps that need only pandas and `sales`."""

FOLLOW_UPS = {
    "Fill the missing discounts.": "sales['discount'] = sales['discount'].fillna(0)",
    "Add the revenue.": "sales['revenue'] = sales['units'] * sales['price'] * (1 - sales['discount'])",
    "Plot revenue by month.": "sales.resample('MS', on='day')['revenue'].sum().plot();",
    "Model the revenue.": (
        "from sklearn.linear_model import LinearRegression\n"
        "inputs = ['units', 'price', 'discount']\n"
        "fit = LinearRegression().fit(sales[inputs], sales['revenue'])\n"
        "print(round(fit.score(sales[inputs], sales['revenue']), 3))"
    ),
}

ANSWER = (
    "The table above has the result. The differences between the groups are small beside the spread within "
    "each, so I would not act on them without a test. Missing discounts were left out of the averages, and "
    "orders are counted once whatever their size. A sensible next step is to look at this by month."
)
